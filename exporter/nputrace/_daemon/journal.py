"""Tell the user what became of each file: its faults once, and one line when it has gone out."""

import logging
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

from nputrace._daemon.courier import Courier
from nputrace._daemon.intake import Taken
from nputrace._daemon.scanner import Change
from nputrace._diagnostics import NOT_A_CAPTURE, Code, Diagnostic, Severity

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Entry:
    title: str
    taken: Taken


class Journal:
    def __init__(self, couriers: list[Courier]) -> None:
        self.errors = 0
        self._couriers = couriers
        self._waiting: deque[_Entry] = deque()
        self._said: dict[Path, set[tuple[Code, int | None, str]]] = {}

    def read(self, change: Change, taken: Taken) -> None:
        if taken.tally.spans:
            self._waiting.append(_Entry(change.title, taken))
        if not (taken.finished or taken.tally.spans):
            return
        said, current = self._said.pop(change.path, set()), set()
        for diagnostic in taken.diagnostics:
            if diagnostic.code is Code.CUT_SHORT and not taken.finished:
                continue  # the rest may be on its way
            current.add(fault := (diagnostic.code, diagnostic.line, diagnostic.cause))
            if fault in said:
                continue
            if diagnostic.code in NOT_A_CAPTURE:
                expected = diagnostic.code in (Code.OWN_OUTPUT, Code.COMPANION)
                level = logging.DEBUG if expected else logging.INFO
                _log.log(level, "%s", replace(diagnostic, severity=Severity.SKIPPED))
            elif diagnostic.severity is Severity.ERROR:
                self.failed(diagnostic)
            else:
                _log.warning("%s", diagnostic)
        if current:
            self._said[change.path] = current

    def failed(self, diagnostic: Diagnostic) -> None:
        self.errors += 1
        _log.error("%s", diagnostic)

    def announce(self, everything: bool = False) -> None:
        """Log the captures that each destination has either taken or fallen behind on."""
        while self._waiting:
            entry = self._waiting[0]
            outcomes = [
                self._outcome(courier, entry, everything)
                for courier in self._couriers
                if courier.destination.name in entry.taken.batches
            ]
            if not all(outcomes):
                return
            self._waiting.popleft()
            _log.info("%s: %s; %s", entry.title, entry.taken.tally, "; ".join(outcomes))

    def _outcome(self, courier: Courier, entry: _Entry, impatient: bool) -> str:
        batches = entry.taken.batches[courier.destination.name]
        if courier.done_through >= batches[-1]:
            verb = "not all accepted by" if courier.last_refused in batches else "sent to"
        elif courier.failures or impatient:
            verb = "queued for"
        else:
            return ""
        return f"{verb} {courier.destination.directions(entry.title, entry.taken.tally)}"
