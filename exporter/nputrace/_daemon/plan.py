"""Everything that the daemon is told."""

from dataclasses import dataclass

from nputrace._config.roots import Root
from nputrace._export.delivery import Destination

#: What has no end marker counts as complete after this many settle times without change.
PATIENCE = 5


@dataclass(frozen=True, slots=True)
class Plan:
    roots: list[Root]
    destinations: list[Destination]
    settle_s: float = 2.0
    #: How long an inference waits for its end marker.
    unfinished_after_s: float = 3600.0
    #: How long a file that is gone is remembered.
    forget_after_s: float = 30 * 86_400.0
    #: For each destination.
    max_queue_bytes: int = 1 << 30
    workers: int = 2

    @property
    def patience_s(self) -> float:
        return PATIENCE * self.settle_s
