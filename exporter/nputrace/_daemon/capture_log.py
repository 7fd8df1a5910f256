"""Log what became of each file: each of its faults once, and one line when it is exported."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace

from nputrace._daemon.jobs import Outcome
from nputrace._daemon.sender import Sender
from nputrace._model.diagnostics import EXPECTED, NOT_A_CAPTURE, Diagnostic, Severity
from nputrace._pipeline.tally import CaptureStats

#: The members that a capture's line has in JSON logs.
_FIELDS = ("capture_id", "trace_id", "service", "board", "inferences", "spans")

_log = logging.getLogger(__name__)


class CaptureLog:
    def __init__(self, senders: dict[str, Sender], reads: Counter[str]) -> None:
        self._senders, self._reads = senders, reads
        #: Lines to log: each capture's title, its counts, and its key in each sender.
        self._waiting: deque[tuple[str, CaptureStats, dict[Sender, tuple[str, str]]]] = deque()
        #: For each file, the hashes of the faults that its last read had.
        self._said: dict[str, set[int]] = {}

    def read(self, path: str, title: str, outcome: Outcome) -> None:
        """Log a finished read's new warnings and errors, and queue its summary for `announce`."""
        if (stats := outcome.tally).spans:
            keys = {
                self._senders[name]: (outcome.queued_as[name], stats.capture_id)
                for name in outcome.destinations
            }
            self._waiting.append((title, stats, keys))
            self._reads["exported"] += outcome.counts
        if not (outcome.settled or stats.spans):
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
        """Log each capture's summary once every destination has answered for it, or is down."""
        while self._waiting:
            title, stats, keys = self._waiting[0]
            in_transit = (one for one, key in keys.items() if key in one.waiting)
            if not everything and any(not one.policy.failures for one in in_transit):
                return
            self._waiting.popleft()
            outcomes = "; ".join(_outcome(sender, key, stats) for sender, key in keys.items())
            fields = {"file": title} | {name: getattr(stats, name) for name in _FIELDS}
            _log.info("%s: %s; %s", title, stats, outcomes, extra={"fields": fields})


def _outcome(sender: Sender, key: tuple[str, str], stats: CaptureStats) -> str:
    if key in sender.waiting:
        verb = "queued for"
    else:
        verb = "not all accepted by" if key in sender.refused else "sent to"
    sender.refused.discard(key)
    return f"{verb} {sender.destination.directions(*key, stats.search)}"
