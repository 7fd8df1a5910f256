"""Define what a worker sends to the history after a read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from nputrace._analysis.history.figures import Figures
from nputrace._model.diagnostics import Diagnostic


class Coverage(IntEnum):
    """Says how much of a stream's exported inferences the history has. It is stored."""

    PARTIAL = 0
    CLOSED = 1  # all, but in a form to which nothing can be added
    OPEN = 2


@dataclass(frozen=True, slots=True)
class About:
    """Holds what the page says about a capture. It is stored, so a new member needs a default."""

    service: str = ""
    #: When a read last found that its file had grown, in Unix seconds.
    grew_at: float = 0.0
    #: The text of each, and its code.
    warnings: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Update:
    """Carries what one read of a capture adds to the history."""

    stream: str
    capture_id: str
    title: str
    #: None if there is nothing new.
    figures: Figures | None
    #: Whether the figures are those of the whole capture, and not only of its new end.
    is_whole: bool = True
    #: The stream whose place it took at its path.
    previous: str | None = None
    #: Tells a capture in an archive from the others at that path.
    member: bytes | None = None
    service: str = ""
    #: Whether its file is longer than at the read before.
    has_grown: bool = False
    #: Whether the file was read from its start, so that no earlier warning need be kept.
    saw_all: bool = True
    #: Those of a pass that was made only for the history.
    warnings: Sequence[Diagnostic] = ()
