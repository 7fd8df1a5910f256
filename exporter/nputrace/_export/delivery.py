"""What all destinations have in common: batches, answers, and when to try again."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from nputrace._model.traces import Trace

#: Well under the 4 MiB at which gRPC receivers refuse a request.
BATCH_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"  # no plain batch begins like this
_FIRST_DELAY_S, _LONGEST_DELAY_S = 0.5, 30.0
_LONGEST_RETRY_AFTER_S = 3600.0


@dataclass(frozen=True, slots=True)
class Batch:
    body: bytes
    spans: int

    @property
    def is_compressed(self) -> bool:
        """Such a batch travels alone: some receivers read only the first of joined gzip streams."""
        return self.body.startswith(GZIP_MAGIC)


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
    BLOCKED = auto()  # a refusal that an operator can mend, so the batch is worth keeping
    TOO_LARGE = auto()
    REFUSED = auto()  # this batch will never be accepted


@dataclass(frozen=True, slots=True)
class Answer:
    verdict: Verdict
    message: str = ""
    rejected_spans: int = 0  # of an accepted batch; they must not be sent again
    retry_after_s: float | None = None


class Destination(Protocol):
    @property
    def name(self) -> str:
        """What its queue and its progress are stored under."""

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
    """A destination's name for people. There is only one Chrome directory, so it needs no path."""
    return "chrome" if name.startswith("chrome:") else name


def worth_waiting(failures: int, answer: Answer) -> bool:
    """Whether a command that someone is waiting for should try again. The daemon always does."""
    return answer.verdict is Verdict.RETRY and failures < 5 and (answer.retry_after_s or 0) <= 60


def retry_delay_s(failures: int, answer: Answer) -> float:
    """Exponential with jitter, so that a lab's boards do not all return at once."""
    delay_s = min(_FIRST_DELAY_S * 2.0 ** min(failures - 1, 16), _LONGEST_DELAY_S)
    asked_s = min(answer.retry_after_s or 0, _LONGEST_RETRY_AFTER_S)
    return max(delay_s * random.uniform(0.5, 1), asked_s)
