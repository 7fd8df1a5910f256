"""Read the inferences that `nputrace record` timed in a program, beside its layers' means.

{"timed_inferences": [{"thread": 7, "start_unix_ns": 1790000000000000000,
                       "end_unix_ns": 1790000000006000000}],
 "pid": 7, "avg_performance": {"nodes": [...], "total_real_time": 5.4}}
"""

from collections.abc import Iterator
from typing import Any

from nputrace._formats.common.benchmark_runs import as_separate_pass
from nputrace._formats.common.console_log import assign_key
from nputrace._input.json_stream import COPY_AGAIN
from nputrace._input.values import integer
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code
from nputrace._model.identity import digest
from nputrace._model.records import UNIX_CLOCK, RawSpan, Record, RunStart, Tier, shared_op

_INFERENCE = shared_op("inference", Tier.INFERENCE)


def timed_records(entries: Any, pid: Any, layers: list[Record]) -> Iterator[Record]:
    """Yield each timed inference, and then a summary with the layers' means.

    Those means also cover calls that were not timed, so they belong to no one inference.
    """
    try:
        records = [_record(entry, integer(pid), number) for number, entry in enumerate(entries)]
    except (KeyError, TypeError, ValueError) as error:
        cause = "an inference lacks a member or has a wrong one"
        raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN) from error
    for first in records[:1]:
        first.root.annotate({attr.RUN_START: RunStart.FIRST.value})
    yield from records
    yield from (assign_key(as_separate_pass(record), 0) for record in layers)


def _record(entry: dict[str, Any], pid: int, number: int) -> Record:
    start_ns, end_ns = integer(entry["start_unix_ns"]), integer(entry["end_unix_ns"])
    about = {attr.PROCESS_PID: pid, attr.THREAD_ID: integer(entry["thread"])}
    root = RawSpan(_INFERENCE, end_ns - start_ns, start_ns, attributes=about)
    error = "the call raised an exception" if entry.get("failed") else None
    return Record(root, digest(number, start_ns), UNIX_CLOCK, error=error)
