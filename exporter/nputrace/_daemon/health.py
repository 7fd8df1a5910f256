"""Liveness, readiness and counters, for the web and metrics threads. Only the loop writes here."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from nputrace._analysis.runs.stats import RunStats
from nputrace._daemon.sender import Sender

#: The loop steps every second, but a scan of a large share can hold it for minutes.
_STUCK_AFTER_S = 300.0


@dataclass(slots=True)
class Health:
    senders: dict[str, Sender] = field(default_factory=dict)
    stepped_at: float = field(default_factory=time.monotonic)
    has_scanned: bool = False
    paused: str | None = None
    #: Captures that have something still to be read.
    waiting: int = 0
    #: Reads since the start, by outcome: exported, failed or unrecognised.
    reads: Counter[str] = field(default_factory=Counter)
    #: Adds runs to the metrics. It is set only if metrics are exported.
    record: Callable[[list[RunStats]], None] | None = None

    def why_unhealthy(self) -> str | None:
        stuck_s = time.monotonic() - self.stepped_at
        return f"stuck for {stuck_s:.0f} s; is a share hung?" if stuck_s > _STUCK_AFTER_S else None

    def why_not_ready(self) -> str | None:
        if self.paused:
            return f"paused: {self.paused}"
        return self.why_unhealthy() or (None if self.has_scanned else "in its first scan")
