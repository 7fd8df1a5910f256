"""What a reader is given, and what it must provide.

A reader reports what the file says, one record at a time. It knows nothing of OTLP, Chrome,
the wall clock or the daemon, and it never invents a start time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nputrace._config import Settings
from nputrace._diagnostics import Diagnostics
from nputrace._formats.source import Source
from nputrace._model import Record

Reader = Callable[[Source, Settings, Diagnostics], Iterator[Record]]


@dataclass(frozen=True, slots=True)
class Layout:
    """One way in which a profiler writes its output."""

    #: Lower-case text, any of which makes a file worth reading. It may be anywhere in the file.
    markers: tuple[str, ...]
    #: Yields nothing, and says nothing, when the file turns out not to be its own.
    read: Reader


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    profiler: str
    reads: str
    layouts: tuple[Layout, ...]
