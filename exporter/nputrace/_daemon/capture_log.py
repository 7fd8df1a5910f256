"""Log what became of each file: each of its faults once, and one line when it is exported."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from nputrace._daemon.jobs import Outcome
from nputrace._daemon.sender import Sender
from nputrace._model.diagnostics import EXPECTED, NOT_A_CAPTURE, Diagnostic, Severity
from nputrace._pipeline.tally import CaptureStats

#: The members that a capture's line has in JSON logs.
_FIELDS = ("capture_id", "trace_id", "service", "board", "inferences", "spans")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Announcement:
    title: str
    stats: CaptureStats
    #: The title that its batches are queued under, by destination.
    queued_as: dict[str, str]


class CaptureLog:
    def __init__(self, senders: dict[str, Sender], reads: Counter[str]) -> None:
        self._senders, self._reads = senders, reads
        self._waiting: deque[_Announcement] = deque()
        self._said: dict[str, set[int]] = {}

    def read(self, path: str, title: str, outcome: Outcome) -> None:
        """Log a read's new faults now. Its summary line waits in `announce` for the delivery."""
        if outcome.tally.spans:
            titles = {name: outcome.queued_as[name] for name in outcome.destinations}
            self._waiting.append(_Announcement(title, outcome.tally, titles))
            self._reads["exported"] += outcome.counts
        if not (outcome.settled or outcome.tally.spans):
            return
        said, current = self._said.pop(path, set()), set()
        for diagnostic in outcome.worth_telling():
            fault = hash((diagnostic.file, diagnostic.line, diagnostic.cause))
            current.add(fault)
            if fault not in said:
                self._say(diagnostic)
        if current:
            self._said[path] = current

    def _say(self, diagnostic: Diagnostic) -> None:
        if diagnostic.code in NOT_A_CAPTURE:
            expected = diagnostic.code in EXPECTED
            level = logging.DEBUG if expected else logging.INFO
            self._reads["unrecognised"] += not expected
            diagnostic = replace(diagnostic, severity=Severity.SKIPPED)
        elif diagnostic.severity is Severity.ERROR:
            self._reads["failed"] += 1
            level = logging.ERROR
        else:
            level = logging.WARNING
        fields = {"code": diagnostic.code, "file": diagnostic.file, "line": diagnostic.line}
        _log.log(level, "%s", diagnostic, extra={"fields": fields})

    def keep_only(self, wanted: Callable[[str], bool]) -> None:
        self._said = {path: faults for path, faults in self._said.items() if wanted(path)}

    def announce(self, everything: bool = False) -> None:
        """Log each capture once every destination has answered for it, or is failing."""
        while self._waiting:
            entry = self._waiting[0]
            capture_id, senders = entry.stats.capture_id, self._senders
            keys = {senders[name]: (title, capture_id) for name, title in entry.queued_as.items()}
            in_transit = (one for one, key in keys.items() if key in one.waiting)
            if not everything and any(not one.policy.failures for one in in_transit):
                return
            self._waiting.popleft()
            outcomes = (_outcome(sender, key, entry.stats) for sender, key in keys.items())
            fields = {"file": entry.title} | {name: getattr(entry.stats, name) for name in _FIELDS}
            message = f"{entry.title}: {entry.stats}; {'; '.join(outcomes)}"
            _log.info("%s", message, extra={"fields": fields})


def _outcome(sender: Sender, key: tuple[str, str], stats: CaptureStats) -> str:
    if key in sender.waiting:
        verb = "queued for"
    else:
        verb = "not all accepted by" if key in sender.refused else "sent to"
    sender.refused.discard(key)
    return f"{verb} {sender.destination.directions(*key, stats.search)}"
