"""The speed and memory of `convert` and `summary`."""

import re
import shutil
import sys
import time
from statistics import median

from tests.benchmarks import workloads
from tests.benchmarks.baseline import SdkTimer
from tests.benchmarks.measuring import NPUTRACE, run, side_by_side
from tests.benchmarks.workloads import CAPTURES, write
from tests.support import realistic
from tests.support.processes import EXAMPLES

SPANS, TREE_CAPTURES = 100_000, 600
_FEW_SPANS = 5000


def _captures(directory, spans):
    for name, capture in CAPTURES.items():
        path = capture(directory / "capture", spans)
        yield name, path
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _converting(path, to="otlp-proto"):
    return NPUTRACE, "convert", path, "--to", to, "-o", path.parent / f".{to}"


def convert(path):
    return run(*_converting(path))


def _against_the_sdk(path, *others):
    """Times the SDK's speed, µs a span, peak MiB, and each other command's time as a multiple."""
    sdk = SdkTimer(path)
    otlp, *costs = side_by_side(_converting(path), *others, meanwhile=sdk.make_trace)
    each_s = otlp.cpu_s / _spans(otlp)
    figures = f"{sdk.seconds_a_span / each_s:.1f}", f"{each_s * 1e6:.1f}", f"{otlp.peak_mib:.0f}"
    return *figures, *(f"{cost.cpu_s / otlp.cpu_s:.1f}" for cost in costs)


def _spans(cost):
    """Add up the spans of every capture that `convert` listed."""
    return sum(int(n.replace(",", "")) for n in re.findall(r"(?m), ([\d,]+) spans?$", cost.said))


def formats(directory):
    yield "Capture", "Times the SDK", "µs a span", "MiB", "Chrome", "Perfetto", "`summary`"
    for name, path in _captures(directory, SPANS):
        viewers = _converting(path, "chrome"), _converting(path, "perfetto")
        yield name, *_against_the_sdk(path, *viewers, (NPUTRACE, "summary", path))


_PERFETTO = """from pathlib import Path; from tests.consumers.perfetto import load
import sys; load(Path(sys.argv[1]), 'select count(*) from slice')"""
_PANDAS = """import json, pandas, sys
trace = json.load(open(sys.argv[1]))
pandas.json_normalize(trace["traceEvents"] if isinstance(trace, dict) else trace)"""


def _loading(path):
    """The tools in which a user would otherwise load a JSON capture. They only load it."""
    return [(sys.executable, "-c", program, path) for program in (_PERFETTO, _PANDAS)]


def tools(directory):
    yield "Capture", "`convert`", "`summary`", "Perfetto's trace processor", "pandas"
    for name in workloads.JSON:
        path = CAPTURES[name](directory / "capture", SPANS)
        costs = side_by_side(_converting(path), (NPUTRACE, "summary", path), *_loading(path))
        yield name, *(f"{cost.cpu_s:.1f} s" for cost in costs)


def given(paths, directory):
    """Measure captures that the user names, such as real ones that cannot be in the project."""
    yield "Capture", "Spans", "Times the SDK", "µs a span", "MiB"
    for number, path in enumerate(paths):
        (directory / str(number)).mkdir()
        copy = directory / str(number) / path.resolve().name
        (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
        spans = _spans(convert(copy))
        note = " (mostly start-up)" if spans < _FEW_SPANS else ""
        yield copy.name + note, f"{spans:,}", *_against_the_sdk(copy)


def models(directory):
    yield "RKNN log", "Times the SDK", "µs a span", "MiB"
    for name, turns in (
        ("Eight models in turn", [realistic.model(name=f"model{n}") for n in range(8)]),
        ("Other shapes in every inference", [realistic.model(tokens=n) for n in range(1, 171)]),
    ):
        path = realistic.write(directory / "capture", "rknn", realistic.inferences(turns, 170))
        yield name, *_against_the_sdk(path)


def jobs(directory):
    """The speed-up is by the wall clock, so it needs two idle cores."""
    yield f"A tree of {TREE_CAPTURES} captures", "One job", "Two jobs", "Speed-up", "CPU time"
    tree, writers = directory / "tree", ("rknn", "qnn", "onnxruntime", "armnn", "neuron")
    for number in range(TREE_CAPTURES):
        night, board, writer = number // 20, number // 5 % 4, writers[number % 5]
        timed = realistic.inferences([realistic.model(name=writer)], 3, seed=number)
        realistic.write(tree / f"b{board}" / writer / f"{night:02}" / "run.log", writer, timed)
    for command, *flags in (("convert", "-o", "-"), ("summary",), ("history",)):
        flags += "--path-template", "{board}/{model}/{run}/*"
        (one_s, one), (two_s, two) = (_timed(command, tree, *flags, "--jobs", n) for n in (1, 2))
        speed_up, more_cpu = f"{one_s / two_s:.2f}", f"{two.cpu_s / one.cpu_s - 1:+.0%}"
        yield f"`{command}`", f"{one_s:.1f} s", f"{two_s:.1f} s", speed_up, more_cpu


def _timed(*arguments):
    began = time.perf_counter()
    cost = run(NPUTRACE, *arguments)
    return time.perf_counter() - began, cost


def start(directory):
    yield "Command", "CPU time"
    tiny = shutil.copy(EXAMPLES / "neuron" / "two_cores.log", directory / "tiny.log")
    yield "`convert` of a tiny file", f"{median(convert(tiny).cpu_s for _ in range(9)):.2f} s"
    yield "`--help`", f"{median(run(NPUTRACE, '--help').cpu_s for _ in range(9)):.2f} s"


def memory(directory):
    yield "Capture", "MiB at ten times the size"
    for name, path in _captures(directory, 10 * SPANS):
        yield name, f"{convert(path).peak_mib:.0f}"
    steps = realistic.pytorch(realistic.inferences([realistic.model()], 3000))
    path = write(directory / "capture", (text.replace("ProfilerStep#", "") for text in steps))
    yield "Chrome trace of 900,000 events without steps", f"{convert(path).peak_mib:.0f}"


def scaling(directory):
    yield "Layout", "Time for ten times the size"
    for name, workload in workloads.READERS.items():
        small, large = (convert(write(directory / "capture", workload(n))) for n in (200, 2000))
        yield name, f"{large.cpu_s / small.cpu_s:.1f}"
