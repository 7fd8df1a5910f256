"""In a worker: decide what a read adds to the history.

A read that only continues a capture gives the figures of what it exported. After a revision, a
read that was killed, or an upgrade, the capture is read once more, whole, and nothing is exported.
"""

import os
from collections.abc import Callable

from nputrace._analysis.history.figures import Figures
from nputrace._analysis.stats import RunStats
from nputrace._daemon.jobs import Outcome
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._state.checkpoints import Stream
from nputrace._state.history_updates import Coverage, Update


def history_update(
    outcome: Outcome,
    streams: tuple[Stream, Stream],
    new_runs: list[RunStats],
    *,
    has_revised: bool,
    coverage: Coverage,
    resumed: bool,
    read_whole: Callable[[Diagnostics], list[RunStats]] | None,
) -> Update | None:
    """`streams` has the stream before the read and after it.

    `read_whole` is None for a file that has only a part of its stream, as a rotated copy may.
    """
    before, after = streams
    tally, title = outcome.tally, after.title or ""
    is_final, needed = not outcome.holds, Coverage.OPEN if tally.spans else Coverage.CLOSED
    continues = coverage >= needed and not has_revised
    is_new, faults, figures = not before.capture_id, Diagnostics(title), None
    if not (outcome.counts and after.capture_id and (is_new or continues or read_whole)):
        return None
    if read_whole and not (is_new or continues):
        # With nothing new, the file's time may be that of a touch.
        not_after_ns = None if tally.spans else before.end_unix_ns
        is_final = is_final and not tally.spans  # a log that has grown is likely to grow again
        figures, resumed = Figures.of(read_whole(faults), title, is_final, not_after_ns), False
    elif tally.spans:
        figures = Figures.of(new_runs, title, is_final and is_new)
    return Update(
        after.name,
        after.capture_id,
        title,
        figures,
        is_whole=is_new or not continues,
        is_first=not after.previous,
        member=os.fsencode(outcome.title) + b"\0" + after.origin if outcome.title else None,
        service=tally.service,
        trace_id=tally.trace_id,
        saw_all=not resumed,
        warnings=[fault for fault in faults if fault.code is not Code.CUT_SHORT],
    )
