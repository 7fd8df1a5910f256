"""What a worker is asked to do, and what it sends back."""

import sqlite3
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from nputrace._analysis.runs.stats import RunStats
from nputrace._config.roots import Root
from nputrace._export.delivery import Batch, Encoding
from nputrace._formats.discovery import Version
from nputrace._input.folder import Folder
from nputrace._model.diagnostics import Code, Diagnostic
from nputrace._pipeline.tally import CaptureStats
from nputrace._state.checkpoints import Claim, Exported, Progress, Stream, UnfinishedRecord
from nputrace._state.history_updates import Update


# Messages are not frozen, since that makes pickling them several times as slow.
@dataclass(slots=True)
class Job:
    """A request to a worker: read one changed file or directory for all destinations."""

    database: Path
    root: Root
    path: str
    title: str
    version: Version
    folder: Folder | None
    encodings: dict[str, Encoding]
    #: Whether the capture has been unchanged for so long that it counts as complete, even where its
    #: format has no end marker.
    final: bool
    #: The tokens of the unfinished records that have waited long enough, and are now exported.
    ripe: set[str]
    #: Whether the daemon keeps metrics, and so needs `Chunk.runs`.
    measure: bool = False
    #: How long a read that has only begun may go without progress.
    timeout_s: float = inf


@dataclass(slots=True)
class Chunk:
    """Some whole traces, encoded, with the progress to store in the same transaction."""

    progress: Progress
    stream: Stream
    entries: dict[str, Exported]
    batches: dict[str, list[Batch]]
    memos: dict[str, bytes | None]
    left_out: int
    claims: list[Claim]
    runs: list[RunStats]
    #: The names of other streams, whose traces are all replaced by a trace in this chunk.
    absorbed: list[str]

    def queued_bytes(self, destination: str) -> int:
        return sum(len(batch.body) for batch in self.batches.get(destination, ()))


@dataclass(slots=True)
class Outcome:
    """The result of reading a capture once, for all destinations that had read equally far."""

    destinations: list[str]
    progress: Progress
    diagnostics: list[Diagnostic] = field(default_factory=list)
    tally: CaptureStats = field(default_factory=CaptureStats)
    history: Update | None = None
    holds: dict[str, UnfinishedRecord] = field(default_factory=dict)
    #: For an archive: why each of these members could not be read.
    failed_members: dict[str, Diagnostic] = field(default_factory=dict)
    #: Other files to read again, because this one is their companion.
    affected: list[str] = field(default_factory=list)
    #: Whether its faults are lasting ones, and not those of a file that is still being written.
    settled: bool = False
    #: Whether the read counts in the metrics and the history. It does not if these destinations are
    #: only catching up with others.
    counts: bool = True
    #: The title of a capture in an archive, or else None. The archive's outcome comes last.
    title: str | None = None
    #: The title that its batches are queued under, by destination. The daemon fills this in.
    queued_as: dict[str, str] = field(default_factory=dict)

    def worth_telling(self) -> list[Diagnostic]:
        """Return the faults to log and to store.

        While the file may still be growing, a warning that it is cut short is left out.
        """
        is_final = self.settled and not self.holds
        faults = [*self.diagnostics, *self.failed_members.values()]
        return [fault for fault in faults if is_final or fault.code is not Code.CUT_SHORT]


@dataclass(slots=True)
class Ended:
    """The last message about a job. If the job failed, exactly one member says how."""

    #: A fault of this capture.
    failure: Diagnostic | None = None
    #: A fault of the state database.
    trouble: sqlite3.Error | None = None
    #: The exit status of a worker that died. A negative one is a signal.
    exit_status: int | None = None
    #: How long its worker had made no progress when it was killed for that.
    stalled_s: float | None = None


Message = Chunk | Outcome | Ended


def stored_bytes(message: Message) -> int:
    """Return about how many bytes a message adds to the state."""
    if isinstance(message, Chunk):
        return sum(map(message.queued_bytes, message.batches))
    figures = isinstance(message, Outcome) and message.history and message.history.figures
    return len(figures.body) if figures else 0
