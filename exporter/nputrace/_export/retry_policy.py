"""Retry and backoff: the one delivery policy, which `convert` and the daemon share.

`DeliveryPolicy` turns each of a destination's answers into an `Action`. Callers only carry it out.
"""

import random
from dataclasses import dataclass, field
from enum import Enum, auto

from nputrace._export.delivery import Answer, Batch, Verdict

_MIN_BACKOFF_S, _MAX_BACKOFF_S, _MAX_RETRY_AFTER_S = 0.5, 30.0, 3600.0
#: A batch is blamed for server errors no sooner than this. It is below `is_exhausted`'s limit.
_ERRORS_TO_BLAME = 4


class Action(Enum):
    DONE = auto()
    WAIT = auto()  # keep the batch, and retry after the backoff
    SPLIT = auto()  # send it in smaller requests; if it cannot be divided, reject it
    REJECT = auto()  # the daemon sets it aside, and `convert` reports it as lost


@dataclass(slots=True)
class _Suspect:
    """The record of one batch that got server errors when sent alone, and may be their cause."""

    errors: int = 0
    #: Whether it failed again right after another batch was accepted.
    singled_out: bool = False


@dataclass(slots=True)
class DeliveryPolicy:
    """Decides what becomes of each request to one destination.

    A server error counts as an outage, until the same batch keeps failing while others are
    accepted. If such a batch then gets through, the receiver is flaky, and all are cleared.
    """

    #: Consecutive attempts that ended in `Action.WAIT`.
    failures: int = 0
    last_answer: Answer = field(default=Answer(Verdict.ACCEPTED))
    _suspects: dict[int, _Suspect] = field(default_factory=dict)

    def decide(self, batches: list[Batch], answer: Answer, stale: bool = False) -> Action:
        """Decide what to do with the batches of one request, given its answer.

        A request is `stale` if another failed while it was in flight.
        """
        match answer.verdict:
            case Verdict.ACCEPTED:
                action = Action.DONE
                if self._suspects and any(hash(batch) in self._suspects for batch in batches):
                    self._suspects.clear()
            case Verdict.SERVER_ERROR if len(batches) == 1 and self._is_to_blame(batches[0]):
                action = Action.REJECT
            case Verdict.RETRY | Verdict.BLOCKED | Verdict.SERVER_ERROR:
                action = Action.WAIT
            case Verdict.REFUSED if len(batches) == 1:
                action = Action.REJECT
            case _:
                action = Action.SPLIT
        if not stale:  # concurrent requests count as one attempt
            self.failures = self.failures + 1 if action is Action.WAIT else 0
            self.last_answer = answer
        return action

    def _is_to_blame(self, batch: Batch) -> bool:
        suspect = self._suspects.setdefault(hash(batch), _Suspect())
        suspect.singled_out |= suspect.errors > 0 and self.last_answer.verdict is Verdict.ACCEPTED
        suspect.errors += 1
        if blamed := suspect.singled_out and suspect.errors >= _ERRORS_TO_BLAME:
            del self._suspects[hash(batch)]
        return blamed

    def backoff_s(self, answer: Answer) -> float:
        """Return how long to wait. The jitter keeps a lab's boards from all returning at once."""
        backoff_s = min(_MIN_BACKOFF_S * 2.0 ** min(self.failures - 1, 16), _MAX_BACKOFF_S)
        retry_after_s = min(answer.retry_after_s or 0, _MAX_RETRY_AFTER_S)
        return max(backoff_s * random.uniform(0.5, 1), retry_after_s)

    @property
    def is_exhausted(self) -> bool:
        """Whether `convert` and `watch --once` should stop retrying. The daemon never does."""
        blocked = self.last_answer.verdict is Verdict.BLOCKED
        return blocked or self.failures >= 5 or (self.last_answer.retry_after_s or 0) > 60

    @property
    def is_down(self) -> bool:
        """Whether retries are exhausted by an outage, and not by one batch that may be at fault."""
        one_batch = self.last_answer.verdict is Verdict.SERVER_ERROR and len(self._suspects) == 1
        return self.is_exhausted and not one_batch
