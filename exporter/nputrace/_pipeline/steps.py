"""Turn a command's inputs into a stream of steps, in this process or in several.

One function makes a capture's steps wherever it runs, and they are taken in the inputs' order. So
the output and the messages are the same for any number of jobs. Whatever depends on earlier
captures is left to the process that takes the steps.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from nputrace._config import Settings
from nputrace._export.delivery import Batch, Encoding
from nputrace._model.diagnostics import CaptureError, Code, Diagnostic
from nputrace._pipeline.inputs import Input
from nputrace._pipeline.reading import Companions, Reading
from nputrace._pipeline.tally import CaptureStats

if TYPE_CHECKING:
    from nputrace._analysis.runs.stats import RunStats

_PROGRESS_S = 0.1
#: Reading this much takes about as long as starting a process does.
_BYTES_PER_PROCESS = 2 << 20
#: The fixed cost of a file, as the bytes that could be read in that time.
_BYTES_PER_FILE = 16 << 10


class Work(NamedTuple):
    """What to make of each capture. It must pickle."""

    encodings: Sequence[Encoding] = ()
    #: Makes `Finished.result` from a capture's runs and its title.
    conclude: Callable[[list["RunStats"], str], Any] | None = None
    #: As in `Reading`.
    own_traces: bool = False


class Opened(NamedTuple):
    title: str
    bytes_to_read: int


class Advanced(NamedTuple):
    read_bytes: int
    spans: int


class Encoded(NamedTuple):
    #: Its place in `Work.encodings`.
    number: int
    batch: Batch


class Finished(NamedTuple):
    input: Input
    title: str
    stats: CaptureStats
    result: Any


ReadStep = Opened | Advanced | Encoded | Diagnostic | Finished
Take = Callable[[ReadStep], None]


class _Remainder(NamedTuple):
    """A worker's last message about a file."""

    companions: Companions
    #: The first of the file's captures that only the parent can read, if there is any.
    first_unread: int | None


def read_steps(
    paths: tuple[str, ...], settings: Settings, work: Work, take: Take, jobs: int
) -> None:
    """Give `take` the steps of every input. Up to `jobs` processes read them, if that pays."""
    reading = Reading(paths, settings, take, own_traces=work.own_traces)
    sizes = [file.stored_bytes() + _BYTES_PER_FILE for file in reading.files] if jobs > 1 else []
    # The largest file takes as long as ever, so only the others can repay a process.
    size = min(jobs, len(sizes), (sum(sizes) - max(sizes, default=0)) // _BYTES_PER_PROCESS)
    if size > 1:
        _read_in_pool(reading, work, take, size)
    else:
        for file in reading.files:
            _read_file(reading, file, work, take)
    reading.report_unused_companions()


def _read_file(reading: Reading, file: Input, work: Work, take: Take, first: int = 0) -> None:
    with closing(reading.inputs_of(file)) as inputs:
        for one in islice(inputs, first, None):
            _read_capture(reading, one, work, take)


def _read_capture(reading: Reading, one: Input, work: Work, take: Take) -> None:
    title, stats, collector = one.title, CaptureStats(), None
    if work.conclude:
        from nputrace._analysis.runs.collector import Collector  # `convert` starts faster without

        collector = Collector(title)
    read_bytes, due_at = 0, time.monotonic() + _PROGRESS_S

    def advance(size: int) -> None:
        nonlocal read_bytes, due_at
        read_bytes += size
        if (now := time.monotonic()) >= due_at:
            due_at = now + _PROGRESS_S
            take(Advanced(read_bytes, stats.spans))

    take(Opened(title, one.bytes_to_read()))
    try:
        encoders = list(enumerate(encoding(title, None) for encoding in work.encodings))
        for trace in reading.traces(one, advance):
            stats.add(trace)
            if collector:
                collector.add(trace)
            advance(0)
            for number, encoder in encoders:
                for batch in encoder.add(trace):
                    take(Encoded(number, batch))
        for number, encoder in encoders:
            for batch in encoder.flush():
                take(Encoded(number, batch))
    except OSError:
        raise
    except Exception as error:
        take(Diagnostic.of(str(one), error))
    result = work.conclude(collector.runs(), title) if work.conclude and collector else None
    take(Finished(Input(one.path, one.tree), title, stats, result))


def _read_in_pool(reading: Reading, work: Work, take: Take, size: int) -> None:
    from nputrace._pipeline.processes import OrderedPool, ProcessDiedError

    with closing(OrderedPool(len(reading.files))) as pool:
        pool.start(partial(_read_in_worker, reading, work), size)
        for number, file in enumerate(reading.files):
            first_unread: int | None = 0
            try:
                for message in pool.messages(number):
                    if isinstance(message, _Remainder):
                        reading.companions.add(message.companions)
                        first_unread = message.first_unread
                    else:
                        take(message)
            except ProcessDiedError as how:
                cause = f"the process that read it ended ({how})"
                remedy = "it may need more memory than there is; try again with --jobs 1"
                take(Diagnostic.of(str(file), CaptureError(Code.INTERNAL, cause, remedy)))
                continue
            if first_unread is not None:
                _read_file(reading, file, work, take, first_unread)


def _read_in_worker(reading: Reading, work: Work, number: int, send: Callable[[Any], None]) -> None:
    reading.report, reading.companions = send, Companions()
    file = reading.files[number]
    if file.is_stream():
        return
    first_unread = None
    with closing(reading.inputs_of(file)) as inputs:
        for place, one in enumerate(inputs):
            # The room that is left in a caller's trace depends on all the captures before.
            if work.encodings and one.has_caller():
                first_unread = place
                break
            _read_capture(reading, one, work, send)
    send(_Remainder(reading.companions, first_unread))
