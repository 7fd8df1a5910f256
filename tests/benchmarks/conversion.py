"""The speed and memory of `convert` and `summary`."""

import re
import shutil
import subprocess
from statistics import median

from tests.benchmarks import workloads
from tests.benchmarks.baseline import sdk_timer
from tests.benchmarks.measuring import NPUTRACE, medians, run
from tests.benchmarks.workloads import CAPTURES, write
from tests.support import realistic
from tests.support.processes import EXAMPLES

SPANS, ROUNDS = 100_000, 3


def _captures(directory, spans):
    for name, capture in CAPTURES.items():
        path = capture(directory / "capture", spans // 10 if name in workloads.SHORT else spans)
        yield name, path
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def convert(path, to="otlp-proto"):
    try:
        return run(NPUTRACE, "convert", path, "--to", to, "-o", output := path.parent / ".output")
    finally:
        output.unlink(missing_ok=True)


def _against_the_sdk(path):
    """Times the SDK's speed, and the cost of the conversion, each the median of a few rounds."""
    command = [NPUTRACE, "convert", path, "--to", "otlp-proto", "-o", "/dev/null"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    spans = int(re.search(r"([\d,]+) spans", said)[1].replace(",", ""))
    sdk_s = sdk_timer(path)
    sdk, cpu_s, mib = medians(
        (sdk_s(), (c := convert(path)).cpu_s, c.peak_mib) for _ in range(ROUNDS)
    )
    return sdk * spans / cpu_s, cpu_s, cpu_s / spans * 1e6, mib


def formats(directory):
    yield "Capture", "Times the SDK", "µs a span", "MiB", "Chrome", "Perfetto", "`summary`"
    for name, path in _captures(directory, SPANS):
        ratio, cpu_s, micros, mib = _against_the_sdk(path)
        others = convert(path, "chrome"), convert(path, "perfetto"), run(NPUTRACE, "summary", path)
        yield (
            name,
            f"{ratio:.1f}",
            f"{micros:.1f}",
            f"{mib:.0f}",
            *(f"{c.cpu_s / cpu_s:.1f}" for c in others),
        )


def models(directory):
    yield "RKNN log", "Times the SDK", "µs a span", "MiB"
    for name, turns in (
        ("Eight models in turn", [realistic.model(name=f"model{n}") for n in range(8)]),
        ("Other shapes in every inference", [realistic.model(tokens=n) for n in range(1, 171)]),
    ):
        path = realistic.write(directory / "capture", "rknn", realistic.inferences(turns, 170))
        ratio, _, micros, mib = _against_the_sdk(path)
        yield name, f"{ratio:.1f}", f"{micros:.1f}", f"{mib:.0f}"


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
