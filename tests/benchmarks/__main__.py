"""`make bench`: measure every figure of docs/reference/performance.md, and print its table.

Name rows to run only those: python -m tests.benchmarks speed memory
"""

import os
import platform
import re
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tests.benchmarks import workloads
from tests.benchmarks.measuring import ENVIRONMENT, collector, cpu_s, memory_mib, run, with_children
from tests.benchmarks.workloads import ascend_table, write, xcore_log
from tests.support import xcore
from tests.support.processes import eventually, running

NPUTRACE = Path(sys.executable).with_name("nputrace")
WORKLOADS = {"Ascend": ascend_table, "xcore": xcore_log}
ROUNDS = 7
SETTLE_S = 0.5


def convert(path, to="otlp-proto"):
    try:
        return run(NPUTRACE, "convert", path, "--to", to, "-o", output := path.parent / ".output")
    finally:
        output.unlink(missing_ok=True)


def deliver(inbox, *flags, delay_s=0.0):
    with collector(delay_s) as (url, _), tempfile.TemporaryDirectory() as state:
        flags = "--once", "--settle", 0, "--state", state, "--otlp", url, *flags
        return run(NPUTRACE, "watch", inbox, *flags)


@contextmanager
def daemon(inbox):
    with collector() as (url, arrivals):
        flags = "--settle", str(SETTLE_S), "--state", inbox / ".state", "--otlp", url
        log = inbox / ".log"
        with running([NPUTRACE, "watch", inbox, *flags], log, env=ENVIRONMENT) as process:
            yield process.pid, arrivals, lambda: log.read_bytes().count(b"sent to")


def medians(rounds):
    """Not the least: on a shared machine a short run may find a lull that a long one cannot."""
    return [median(costs) for costs in zip(*rounds, strict=True)]


def speed(directory):
    for name, workload in WORKLOADS.items():
        path = write(directory / name / "capture", workload(400))
        baseline = sys.executable, "-m", "tests.benchmarks.baseline", name.lower(), path
        sdk, proto, chrome, instant, metered, slow = medians(
            (
                run(*baseline, directory / "baseline").cpu_s,
                convert(path).cpu_s,
                convert(path, "chrome").cpu_s,
                deliver(path.parent).wall_s,
                deliver(path.parent, "--metrics").wall_s,
                deliver(path.parent, delay_s=0.05).wall_s,
            )
            for _ in range(ROUNDS)
        )
        yield f"{name}: the SDK baseline, CPU time an op", f"{sdk * 5:.0f} µs", "", None
        for what, seconds, target in (
            ("`convert` to OTLP protobuf", proto, 12),
            ("`convert` to Chrome JSON", chrome, 10),
            ("the daemon, to a collector, elapsed", instant, 7),
            ("the same with metrics", metered, 7),
        ):
            figure = f"{seconds * 5:.1f} µs, {sdk / seconds:.1f} times as fast"
            yield f"{name}: {what}", figure, f"{target} times", sdk / seconds >= target
        share = instant / slow
        yield f"{name}: a collector that takes 50 ms", f"{share:.0%} as fast", "80%", share >= 0.8


def workers(directory):
    first = write(directory / "0.csv", ascend_table(100))
    for number in range(1, 24):
        os.link(first, directory / f"{number}.csv")
    one, two = medians(
        [deliver(directory, "--workers", count).wall_s for count in (1, 2)] for _ in range(ROUNDS)
    )
    yield "24 captures, two workers against one", f"{one / two:.2f} times", "1.6", one / two >= 1.6


def memory(directory):
    def peak_mib(pieces):
        path = write(directory / "capture", pieces)
        return convert(path).peak_mib, path.stat().st_size

    for name, workload in WORKLOADS.items():
        small, large = (peak_mib(workload(count))[0] for count in (200, 2000))
        figure = f"{large:.0f} MiB, {large / small:.2f} times that at 100,000"
        met = large <= 100 and large / small <= 1.25
        yield f"{name}: peak memory, 1,000,000 ops", figure, "100 MiB, 1.25 times", met
    peak, _ = peak_mib(ascend_table(2000, marked=False))
    yield "Ascend: the same with no inferences marked", f"{peak:.0f} MiB", "150 MiB", peak <= 150
    for name, workload in (
        ("Ascend", workloads.ascend_timeline),
        ("Ethos-N", workloads.ethosn_dump),
    ):
        peak, size = peak_mib(workload(300 * 10**8 // sum(map(len, workload(100)))))
        what = f"{name}: peak memory, {size / 1e6:.0f} MB of JSON events"
        yield what, f"{peak:.0f} MiB", "300 MiB", peak <= 300


def scaling(directory):
    ratios = {}
    for name, workload in workloads.READERS.items():
        paths = [write(directory / str(size) / "capture", workload(size)) for size in (200, 2000)]
        small, large = medians([convert(path).cpu_s for path in paths] for _ in range(3))
        ratios[name] = large / small
        print(f"{name}: {small:.2f} s, {large:.2f} s", file=sys.stderr)
    ratio, name = max((ratio, name) for name, ratio in ratios.items())
    what = f"Ten times the size, the worst of {len(ratios)} layouts"
    yield what, f"{ratio:.1f} times the time ({name})", "12 times", ratio <= 12


def append(directory):
    costs_ms = []
    for size in (1, 3600):
        log = write(directory / str(size) / "run.log", xcore_log(size))
        with daemon(log.parent) as (pid, _, sent):
            eventually(sent, 600)
            before = cpu_s(pid)
            for count in range(2, 22):
                with log.open("a") as file:
                    file.writelines(xcore_log(1))
                eventually(lambda count=count, sent=sent: sent() == count)
            costs_ms.append((cpu_s(pid) - before) * 1000 / 20)
    what = f"One inference added to a {log.stat().st_size / 1e6:.0f} MB log, CPU time"
    figure = "{1:.0f} ms, against {0:.0f} ms on a new log".format(*costs_ms)
    yield what, figure, "about the same", costs_ms[1] <= 1.5 * costs_ms[0]


def idle(directory):
    for number in range(20_000):
        write(directory / str(number % 1000) / f"{number}.log", [xcore.block()])
    for what, awaited in (
        ("after reading 20,000 files at once", 20_000),
        ("when started on those finished files", 0),
    ):
        with daemon(directory) as (pid, _, sent):
            eventually(lambda sent=sent, count=awaited: time.sleep(3) or sent() >= count, 900)
            eventually(lambda pid=pid: len(with_children(pid)) == 1)
            before = cpu_s(pid)
            time.sleep(120)
            share, resident_mib = (cpu_s(pid) - before) / 120, memory_mib(pid, "VmRSS")
        figure = f"{share:.2%} of a core, {resident_mib:.0f} MiB"
        yield f"Idle, {what}", figure, "1%, 60 MiB", share < 0.01 and resident_mib <= 60


def latency(directory):
    delays_s = []
    for number in range(5):  # each time with no worker running yet
        (inbox := directory / str(number)).mkdir()
        with daemon(inbox) as (_, arrivals, _):
            time.sleep(1.5)
            write(inbox / "run.log", [xcore.block()])
            written = time.perf_counter()
            delays_s.append(eventually(lambda arrivals=arrivals: arrivals)[0] - written - SETTLE_S)
    figure = f"the settle time and {median(delays_s):.2f} s"
    yield "A small file, to the collector", figure, "0.3 s more", median(delays_s) <= 0.3
    seconds = min(run(NPUTRACE, "--help").wall_s for _ in range(5))
    yield "`nputrace --help`", f"{seconds:.2f} s", "0.2 s", seconds < 0.2


def main(names):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = processor[1] if processor else platform.machine()
    print(
        f"{len(os.sched_getaffinity(0))} cores of {processor}, Python {platform.python_version()}"
    )
    print("\n| Measure | Figure | Target | Met |\n|---|---|---|---|")
    for rows in (speed, workers, memory, scaling, append, idle, latency):
        if not names or rows.__name__ in names:
            directory = Path(tempfile.mkdtemp(prefix="nputrace-bench-"))
            try:
                for *cells, met in rows(directory):
                    verdict = {True: "yes", False: "no", None: ""}[met]
                    print("|", " | ".join([*cells, verdict]), "|", flush=True)
            finally:
                shutil.rmtree(directory)


main(sys.argv[1:])
