"""Decide what a read adds to the history.

If a read only continues a capture, the history gets the figures of the new inferences. After a
revision, an interrupted read or an upgrade, the stored figures may be wrong or incomplete. Then the
whole capture is read once more, only for the history, and its figures replace the stored ones.
"""

import os
from collections.abc import Callable

from nputrace._analysis.history.figures import Figures
from nputrace._analysis.runs.stats import RunStats
from nputrace._daemon.worker.packing import Packer
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._state.checkpoints import Stream
from nputrace._state.history_updates import Coverage, Update

_WholeRead = Callable[[Diagnostics], list[RunStats]]


def history_update(
    packer: Packer, before: Stream, resumed: bool, read_whole: _WholeRead | None
) -> Update | None:
    """Return the figures that a finished read adds to the history, or None if it adds nothing.

    `before` is the stream as the read began. `read_whole` reads the whole capture again. It is None
    if the file holds only a part of the capture, as a rotated copy may.
    """
    outcome, after = packer.outcome, packer.stream
    tally, title = outcome.tally, after.title or ""
    is_new, is_final = not before.capture_id, not outcome.holds
    needed = Coverage.OPEN if tally.spans else Coverage.CLOSED
    continues = packer.coverage >= needed and not packer.has_revised
    faults, figures = Diagnostics(title), None
    if not (outcome.counts and after.capture_id and (is_new or continues or read_whole)):
        return None
    if read_whole and not (is_new or continues):
        # With nothing new, the file's time may be that of a touch.
        not_after_ns = None if tally.spans else before.end_unix_ns
        is_final = is_final and not tally.spans  # a log that has grown is likely to grow again
        figures, resumed = Figures(read_whole(faults), title, is_final, not_after_ns), False
    elif tally.spans:
        figures = Figures(packer.runs, title, is_final and is_new)
    if figures and not figures.at_ns:  # it has no inference to take these from
        figures.at_ns, figures.board = after.end_unix_ns, tally.board or ""
    return Update(
        after.name,
        after.capture_id,
        title,
        figures,
        is_whole=is_new or not continues,
        previous=after.previous,
        member=os.fsencode(outcome.title) + b"\0" + after.origin if outcome.title else None,
        service=tally.service,
        has_grown=not is_new and 0 < before.read_size < after.read_size,
        saw_all=not resumed,
        warnings=[fault for fault in faults if fault.code is not Code.CUT_SHORT],
    )
