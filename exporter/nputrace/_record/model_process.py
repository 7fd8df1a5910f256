"""The child process in which `nputrace record` loads and runs one model.

It answers each line of standard input with a line of JSON. The first line is a `ModelJob`. After
that, `infer` runs one inference, and `end` writes the capture and turns the profiler off. The
process exits when its input closes, so it never outlives its parent.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from nputrace._record.model_inputs import InputError, make_inputs
from nputrace._record.model_job import ModelJob
from nputrace._record.runtimes import OnnxRuntimeModel, OpenVinoModel


def _answers(job: ModelJob) -> Iterator[dict[str, object]]:
    model = OpenVinoModel(job) if job.runtime == "openvino" else OnnxRuntimeModel(job)
    inputs = make_inputs(model.signature, job.shapes, job.inputs)
    infer = model.start(inputs)
    if job.takes_turns and hasattr(os, "sched_setaffinity"):
        _pin(job.threads)
    yield {
        "version": model.version,
        "shapes": {name: array.shape for name, array in inputs.items()},
        "names": [name for one in model.signature for name in (one.name, *(one.dimensions or ()))],
    }
    for line in sys.stdin:
        if line.strip() == "end":
            infer = model.end_profiling()
            yield {}
        else:
            latency_ns, waited_ns = _time(infer)
            yield {"latency_ns": latency_ns, "waited_ns": waited_ns}


def _time(infer: Callable[[], object]) -> tuple[int, int]:
    """Run one inference. Return its latency, and how much of that was a wait for a CPU core."""
    before_ns, waits_ns = time.perf_counter_ns(), _waits_ns()
    start_ns = time.perf_counter_ns()
    infer()
    latency_ns = time.perf_counter_ns() - start_ns
    # Reading the waits takes time, and can itself be made to wait, so it has a clock of its own.
    waits_ns = _waits_ns() - waits_ns
    unhindered_ns = time.perf_counter_ns() - before_ns - waits_ns
    return latency_ns, latency_ns - unhindered_ns if 0 < unhindered_ns < latency_ns else 0


def _waits_ns() -> int:
    """Return a running count of the time for which other processes kept this thread from a core.

    Linux's figure includes waits for this process's other threads, so their CPU time is subtracted.
    Only the difference between two calls has a meaning.
    """
    with suppress(OSError):
        waits_ns = int(Path("/proc/self/schedstat").read_bytes().split()[1])
        return waits_ns - (time.process_time_ns() - time.thread_time_ns())
    return 0


def _pin(count: int) -> None:
    """Move all threads to the last cores, which are the fast ones on most boards."""
    cores = sorted(os.sched_getaffinity(0))[-count:]
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # runtimes print
    try:
        for answer in _answers(ModelJob(*json.loads(input()))):
            print(json.dumps(answer), file=answers, flush=True)
    except Exception as error:
        answer = {"error": " ".join(str(error).split()), "usage": isinstance(error, InputError)}
        with suppress(BrokenPipeError):
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
