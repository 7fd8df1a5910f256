"""What the daemon costs: for many small files, for an append, and at rest."""

import tempfile
import time
from contextlib import contextmanager
from statistics import median

from tests.benchmarks.measuring import (
    ENVIRONMENT,
    NPUTRACE,
    collector,
    cpu_s,
    memory_mib,
    run,
    with_children,
)
from tests.benchmarks.workloads import write, xcore_log
from tests.support import realistic, xcore
from tests.support.processes import eventually, running

SETTLE_S, FILES = 0.5, 2000


@contextmanager
def _daemon(inbox):
    with collector() as (url, arrivals):
        flags = "--settle", str(SETTLE_S), "--state", inbox / ".state", "--otlp", url
        log = inbox / ".log"
        with running([NPUTRACE, "watch", inbox, *flags], log, env=ENVIRONMENT) as process:
            yield process.pid, arrivals, lambda: log.read_bytes().count(b"sent to")


def files(directory):
    yield f"{FILES:,} files of one 300-op inference", "CPU time a file"
    for writer in ("rknn", "qnn", "onnxruntime"):
        for number, timed in enumerate(realistic.inferences([realistic.model()], FILES)):
            path = directory / writer / f"board{number % 40}" / f"{number}.txt"
            realistic.write(path, writer, [timed])
        with collector() as (url, _), tempfile.TemporaryDirectory() as state:
            flags = "--once", "--settle", 0, "--state", state, "--otlp", url
            cost = run(NPUTRACE, "watch", directory / writer, *flags)
        yield writer, f"{cost.cpu_s * 1000 / FILES:.1f} ms"


def latency(directory):
    delays_s = []
    for number in range(5):  # each time with no worker running yet
        (inbox := directory / str(number)).mkdir()
        with _daemon(inbox) as (_, arrivals, _):
            time.sleep(1.5)
            write(inbox / "run.log", [xcore.block()])
            written = time.perf_counter()
            delays_s.append(eventually(lambda arrivals=arrivals: arrivals)[0] - written - SETTLE_S)
    yield "Measure", "Figure"
    yield "A lone small file reaches the collector after settling", f"{median(delays_s):.2f} s"


def append(directory):
    yield "One inference added to", "CPU time"
    for size in (1, 3600):
        log = write(directory / str(size) / "run.log", xcore_log(size))
        with _daemon(log.parent) as (pid, _, sent):
            eventually(sent, 600)
            before = cpu_s(pid)
            for count in range(2, 22):
                with log.open("a") as file:
                    file.writelines(xcore_log(1))
                eventually(lambda count=count, sent=sent: sent() == count)
            cost_ms = (cpu_s(pid) - before) * 1000 / 20
        yield f"a log of {log.stat().st_size / 1e6:.0f} MB", f"{cost_ms:.0f} ms"


def idle(directory):
    yield "At rest, with 20,000 files", "Of a core", "MiB"
    for number in range(20_000):
        write(directory / str(number % 1000) / f"{number}.log", [xcore.block()])
    for what, awaited in (("after reading them at once", 20_000), ("after a restart", 0)):
        with _daemon(directory) as (pid, _, sent):
            eventually(lambda sent=sent, count=awaited: time.sleep(3) or sent() >= count, 900)
            eventually(lambda pid=pid: len(with_children(pid)) == 1)
            before = cpu_s(pid)
            time.sleep(60)
            yield what, f"{(cpu_s(pid) - before) / 60:.2%}", f"{memory_mib(pid, 'VmRSS'):.0f}"
