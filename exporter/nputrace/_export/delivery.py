"""The interface of a destination, and the delivery policy that `convert` and the daemon share.

A destination makes one attempt and classifies the response as an `Answer`. `DeliveryPolicy` turns
each answer into an `Action`, and computes the backoff. Callers only carry the action out.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from nputrace._model.traces import Trace

#: Well under the 4 MiB at which gRPC receivers refuse a request.
BATCH_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"  # no plain batch begins like this
_MIN_BACKOFF_S, _MAX_BACKOFF_S, _MAX_RETRY_AFTER_S = 0.5, 30.0, 3600.0
#: A batch is blamed for server errors no sooner than this. It is below `is_exhausted`'s limit.
_ERRORS_TO_BLAME = 4


class Batch(NamedTuple):
    #: Plain, or one gzip member.
    body: bytes
    spans: int

    @property
    def plain_bytes(self) -> int:
        """A gzip member ends with the size of its content."""
        is_compressed = self.body.startswith(GZIP_MAGIC)
        return int.from_bytes(self.body[-4:], "little") if is_compressed else len(self.body)


class Encoder(Protocol):
    """Encodes the traces of one capture."""

    def add(self, trace: Trace) -> Iterator[Batch]: ...

    def flush(self) -> Iterator[Batch]: ...

    def memo(self) -> bytes | None:
        """What a later encoder needs in order to continue this capture."""


#: Makes an encoder from a capture's title and a memo. It is sent to workers, so it must pickle.
Encoding = Callable[[str, bytes | None], Encoder]


class Verdict(Enum):
    ACCEPTED = auto()
    RETRY = auto()  # an outage, which may pass by itself
    BLOCKED = auto()  # wrong credentials or URL: an operator can fix it, so keep the batch
    SERVER_ERROR = auto()  # such as 500: either an outage, or this batch breaks the receiver
    TOO_LARGE = auto()
    REFUSED = auto()  # this batch will never be accepted


@dataclass(frozen=True, slots=True)
class Answer:
    verdict: Verdict
    message: str = ""
    rejected_spans: int = 0  # of an accepted batch; they must not be sent again
    retry_after_s: float | None = None


class Destination(Protocol):
    #: What its queue and its progress are stored under. The daemon may give it a stored one.
    name: str

    @property
    def encoding(self) -> Encoding: ...

    @property
    def ordered(self) -> bool:
        """If not, batches may be sent several at once, or joined end to end as one."""

    def send(self, batch: Batch, title: str, capture_id: str) -> Answer: ...

    def halves(self, batch: Batch) -> list[Batch]:
        """Two batches that hold the same spans, or none if it cannot be divided."""

    def directions(self, title: str, capture_id: str, search: str) -> str:
        """Where a capture went, and how to find it there."""


def short_name(name: str) -> str:
    """A destination's name for people. There is only one trace directory, so it needs no path."""
    return name if name.startswith("otlp") else name.partition(":")[0]


class Action(Enum):
    DONE = auto()
    WAIT = auto()  # keep the batch, and retry after the backoff
    SPLIT = auto()  # send it in smaller requests; if it cannot be divided, reject it
    REJECT = auto()  # the daemon sets it aside, and `convert` reports it as lost


@dataclass(slots=True)
class _Suspect:
    """A batch that got server errors when it was sent alone."""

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
    last_answer: Answer = Answer(Verdict.ACCEPTED)
    _suspects: dict[int, _Suspect] = field(default_factory=dict)

    def decide(self, batches: list[Batch], answer: Answer, stale: bool = False) -> Action:
        """`batches` shared the request. It is `stale` if another failed while it was in flight."""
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
        """Exponential with jitter, so that a lab's boards do not all return at once."""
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
        """Whether it is exhausted, and not by one batch that may itself be the cause."""
        one_batch = self.last_answer.verdict is Verdict.SERVER_ERROR and len(self._suspects) == 1
        return self.is_exhausted and not one_batch
