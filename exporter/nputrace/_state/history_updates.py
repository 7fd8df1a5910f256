"""Define what a worker sends to the history after a read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from nputrace._analysis.history.figures import Figures
from nputrace._model.diagnostics import Diagnostic


class Coverage(IntEnum):
    """How many of a stream's exported inferences the history has. The numbers are stored."""

    PARTIAL = 0
    CLOSED = 1  # all, but summed up, so that more inferences need a read of the whole capture
    OPEN = 2  # all, and more can be added


@dataclass(frozen=True, slots=True)
class About:
    """What the page shows about a capture. It is stored, so a new member needs a default."""

    service: str = ""
    #: When a read last found that its file had grown, in Unix seconds.
    grew_at: float = 0.0
    #: Maps each warning's text to its code.
    warnings: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Update:
    """What one read of a capture adds to the history."""

    stream: str
    capture_id: str
    title: str
    #: None if there is nothing new.
    figures: Figures | None
    #: Whether the figures are those of the whole capture, and not only of its new end.
    is_whole: bool = True
    #: The stream that was at the same path before this one.
    previous: str | None = None
    #: Tells a capture in an archive from the others at that path.
    member: bytes | None = None
    service: str = ""
    #: Whether its file is longer than at the read before.
    has_grown: bool = False
    #: Whether the file was read from its start, so that no earlier warning need be kept.
    saw_all: bool = True
    #: The warnings of the extra pass, if the whole capture was read again for the history.
    warnings: Sequence[Diagnostic] = ()
