"""The interface of a destination.

It makes one attempt and classifies the response as an `Answer`. `retry_policy` decides the rest.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple, Protocol

from nputrace._model.compression import GZIP_MAGIC
from nputrace._model.traces import PlacedTrace

#: Well under the 4 MiB at which gRPC receivers refuse a request.
BATCH_BYTES = 1 << 20


class Batch(NamedTuple):
    #: Plain, or one gzip member.
    body: bytes
    spans: int

    @property
    def plain_bytes(self) -> int:
        """The body's uncompressed size. A gzip body has that in its last four bytes."""
        is_compressed = self.body.startswith(GZIP_MAGIC)
        return int.from_bytes(self.body[-4:], "little") if is_compressed else len(self.body)


#: Tells a trace directory to delete a capture, all of which another capture has replaced.
WITHDRAWAL = Batch(b"withdrawn", 0)


def runs_within(sizes: Iterable[int], room: int) -> Iterator[slice]:
    """Divide items of these sizes into runs that each fit the room. A larger item goes alone."""
    edges, first = list(accumulate(sizes, initial=0)), 0
    while first < len(edges) - 1:
        end = max(bisect_right(edges, edges[first] + room) - 1, first + 1)
        yield slice(first, end)
        first = end


class Encoder(Protocol):
    """Encodes the traces of one capture."""

    def add(self, trace: PlacedTrace) -> Iterator[Batch]: ...

    def flush(self) -> Iterator[Batch]: ...

    def memo(self) -> bytes | None:
        """Return what a later encoder needs in order to continue this capture."""


#: Makes an encoder from a capture's title and a memo. It is sent to workers, so it must pickle.
Encoding = Callable[[str, bytes | None], Encoder]


class Verdict(Enum):
    ACCEPTED = auto()
    RETRY = auto()  # an outage, which may pass by itself
    BLOCKED = auto()  # wrong credentials or URL: an operator can fix it, so keep the batch
    SERVER_ERROR = auto()  # such as 500: either an outage, or this batch breaks the receiver
    TOO_LARGE = auto()
    REFUSED = auto()  # this batch will never be accepted


class Answer(NamedTuple):
    verdict: Verdict
    message: str = ""
    rejected_spans: int = 0  # of an accepted batch; they must not be sent again
    retry_after_s: float | None = None


class Destination(Protocol):
    #: What its queue and its progress are stored under. The daemon may give it a stored one.
    name: str
    #: The rate that `Pace` keeps to. 0 is no limit.
    max_traces_per_s: float
    #: A digest of what tells one sender to its address from another, or nothing.
    credentials: str

    @property
    def encoding(self) -> Encoding: ...

    @property
    def ordered(self) -> bool:
        """Whether batches must arrive in order.

        Otherwise several may be sent at once, or joined.
        """

    def send(self, batch: Batch, title: str, capture_id: str) -> Answer: ...

    def traces_in(self, batch: Batch) -> int:
        """Count the traces in a batch for the rate limit. Return 0 if there is no limit."""

    def halves(self, batch: Batch) -> list[Batch]:
        """Split a batch in two. Return an empty list if it cannot be divided."""

    def directions(self, title: str, capture_id: str, search: str) -> str:
        """Say where a capture went, and how to find it there."""


def short_name(name: str) -> str:
    """Shorten a destination's name for display. The one trace directory needs no path."""
    return name if name.startswith("otlp") else name.partition(":")[0]
