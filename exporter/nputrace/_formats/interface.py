"""Define what a reader is given, and what it must provide.

A reader reports what the file says, one record at a time. It knows nothing of OTLP, Chrome,
the wall clock or the daemon, and it never invents a start time. It yields nothing, and says
nothing, when its input turns out not to be its own.
"""

import re
from collections.abc import Callable, Generator, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from nputrace._config import Settings
from nputrace._input.folder import Folder
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.hints import DEFAULT_HINTS, FormatHints
from nputrace._model.records import Record

if TYPE_CHECKING:
    from nputrace.formats import Recipe

#: How much of a file's beginning a signature is matched against.
SIGNATURE_BYTES = 4096


class ResumePoint(NamedTuple):
    """Says at which line, and in which state, a reader goes on once its log has grown."""

    line: int = 1
    #: The reader's own, as JSON can hold it. It comes back as `Source.start.state`.
    state: Any = None
    #: How many inferences this read yielded from the lines before it.
    inferences: int = 0


#: A reader of logs returns where to go on once the file has grown. None means where it began.
Resumable = Generator[Record, None, ResumePoint | None]
Reader = Callable[[Source, Settings, Diagnostics], Iterator[Record]]
#: Checks for a kind of file that is known by its beginning, and holds nothing else. It returns that
#: kind's reader, or raises CaptureError if there can be none. For any other file it returns None.
BinaryCheck = Callable[[Source], Reader | None]


def own_output() -> CaptureError:
    return CaptureError(
        Code.OWN_OUTPUT, "this is a trace that nputrace wrote", "open it in Perfetto"
    )


def deferred(package: str, name: str) -> Callable[..., Any]:
    """Return a stand-in for a package's `module.function`, which imports it when it is called."""
    module, _, function = name.partition(".")
    return lambda *arguments: getattr(import_module(f"{package}.{module}"), function)(*arguments)


def by_signature(signature: re.Pattern[bytes], reader: Reader) -> BinaryCheck:
    """Return a check that claims each file whose first bytes, once decompressed, match."""
    return lambda source: reader if signature.match(source.first_bytes(SIGNATURE_BYTES)) else None


class Layout(NamedTuple):
    """Describes one way in which a profiler writes text. Each one that a log holds is read."""

    #: Stored in the daemon's cursors, so it never changes.
    name: str
    #: Lower-case text, any of which makes a file worth reading. It may be anywhere in the file.
    markers: tuple[str, ...]
    read: Reader
    #: Tried only when no other layout, of any format, had anything to say.
    last_resort: bool = False
    #: Whether it may read Chrome trace events. If a last resort does, only other such layouts
    #: displace it, since the rest read other parts of the file.
    reads_events: bool = False
    #: Lower-case text of the lines that a logger's prefix is learnt from. Such a line must not
    #: begin with the same words as those around it. By default, any line with a marker is one.
    headers: tuple[str, ...] | None = None


class Folders(NamedTuple):
    """Says how a profiler's directory is found, and read as one capture."""

    #: Given the absolute paths of a tree's root and files, maps each file that it claims to its
    #: capture's directory. It goes by names alone; if `read` finds nothing, each is read alone.
    gather: Callable[[str, list[str]], dict[str, str]]
    read: Callable[[Folder, Settings, Diagnostics], Iterator[Record]]


class FormatEntry(NamedTuple):
    """Describes one profiler: how its files are recognised, read and analysed."""

    name: str
    profiler: str
    reads: str
    layouts: tuple[Layout, ...]
    binaries: tuple[BinaryCheck, ...] = ()
    folders: Folders | None = None
    hints: FormatHints = DEFAULT_HINTS
    #: Markers which show that an array with one object on each line holds no other format.
    decisive_markers: tuple[str, ...] = ()
    #: Of the package that a plug-in comes from.
    version: str = ""
    #: A pattern for what the profiler itself prints before every line. It is never learnt as a
    #: logger's prefix, since its reader knows it.
    own_prefix: str = ""
    #: Why a plug-in could not be loaded. Then it has no layouts.
    fault: str | None = None
    #: Our own formats keep theirs in `recipe.py`, which only `record` imports.
    plugin_recipe: "Recipe | None" = None

    @classmethod
    def unusable(cls, name: str, fault: str) -> "FormatEntry":
        return cls(name, "Not usable", fault, (), fault=fault)

    @property
    def markers(self) -> set[str]:
        return {marker for layout in self.layouts for marker in layout.markers}
