"""How often `record --against --fail-above 5` is right beside a bursty load.

    python -m tests.benchmarks.record --trials 40
    python -m tests.benchmarks.record --trials 10 --more-work 1 2 3

It compares a model of about 5 ms with itself, and with copies that have more layers. A change is
*found* if the verdict is "slower", whatever the limit.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.onnx_models import perceptron
from tests.support.processes import NPUTRACE

#: So one more layer is 1% more work.
LAYERS, WIDTH, ROWS = 100, 128, 160


def bursts(seed):
    """Copy memory for up to a second, rest for up to a second, and so on."""
    chance, block = random.Random(seed), bytearray(16 << 20)
    while multiprocessing.parent_process().is_alive():
        until = time.monotonic() + chance.uniform(0.02, 1)
        while time.monotonic() < until:
            bytes(block)
        time.sleep(chance.uniform(0.02, 1))


def trial(base, new, flags):
    """Return the comparison, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as output:
        command = [*NPUTRACE, "record", new, "--against", base, "-o", output, "--fail-above", "5"]
        began = time.monotonic()
        done = subprocess.run([*command, "--json", *flags], capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr
        return json.loads(done.stdout)["comparisons"][0], time.monotonic() - began


def row(percent, trials):
    comparisons, seconds = zip(*trials, strict=True)
    outcomes = Counter(one["gates"][0]["outcome"] for one in comparisons)
    changes = [one["change"] for one in comparisons]
    latency_ns = statistics.median(one["pairing"]["base_ns"] for one in comparisons)
    return (
        f"{percent}%",
        *(outcomes[name] for name in ("failed", "inconclusive", "passed")),
        sum(one["status"] == "slower" for one in comparisons),
        f"{min(changes):+.1%} to {max(changes):+.1%}",
        f"{latency_ns / 1e6:.1f}",
        f"{statistics.median(seconds):.1f}, {max(seconds):.1f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `record`.")
    parser.add_argument("--trials", type=int, default=40, help="for each amount of work")
    parser.add_argument("--more-work", type=int, nargs="+", default=[0, 12], metavar="PERCENT")
    parser.add_argument("--load", type=int, default=os.cpu_count(), help="bursty processes")
    given, flags = parser.parse_known_args()
    for seed in range(given.load):
        multiprocessing.Process(target=bursts, args=(seed,), daemon=True).start()
    print("| More work | Failed | Inconclusive | Passed | Found | Changes | Base, ms |", end="")
    print(f" Median and longest, s |\n|{'--:|' * 8}")
    with tempfile.TemporaryDirectory(prefix="nputrace-bench-") as directory:
        base = perceptron(Path(directory, "base.onnx"), LAYERS, WIDTH, ROWS)
        for percent in given.more_work:
            new = perceptron(Path(directory, "new.onnx"), LAYERS + percent, WIDTH, ROWS)
            cells = row(percent, [trial(base, new, flags) for _ in range(given.trials)])
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
