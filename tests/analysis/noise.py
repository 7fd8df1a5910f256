"""Real runs of unchanged models, and how often the gate is right about them.

`python -m tests.analysis.noise` prints the table in docs/reference/diff.md.

Each file in tests/fixtures/noise is one model, profiled by ONNX Runtime in consecutive processes.
`ops` has each op's name and type. `runs` has a row for each inference of each process: its
microseconds, and then those of its ops.
"""

import json
import lzma
import random
from collections import Counter
from functools import cache
from itertools import pairwise

from nputrace._analysis.comparison.change_gates import change_result
from nputrace._analysis.comparison.slowdown import Latencies, Slowdown
from nputrace._analysis.inference.totals import Operator, SumTable, Totals
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model.records import Timing
from tests.support.processes import PROJECT

#: The gate's rules were chosen on these, and the others were recorded afterwards.
DESIGN = ("minilm_quiet", "minilm_busy", "minilm_overloaded", "resnet_busy")
HELD_OUT = ("minilm_fp32_64_tokens", "minilm_int8_128_tokens")


def run_from(ops, rows_ns, capture="run"):
    """Build a run from each op's name and type, and rows of a latency and the ops' times."""
    keys = [Operator(name, kind, None, 1, None, frozenset([name])) for name, kind in ops]
    timings, calls = [Timing.MEASURED] * len(keys), [1] * len(keys)

    def table(keys, times_ns):
        columns = {"own_ns": times_ns, "effect_ns": times_ns, "calls": calls[: len(keys)]}
        return SumTable(keys, timings[: len(keys)], columns).as_sample()

    run = RunStats("test", "model", Kind.LISTED)
    for index, (latency_ns, *times_ns) in enumerate(rows_ns):
        totals = Totals(Timing.MEASURED, 1, latency_ns, ops=table(keys, times_ns))
        totals.levels = table([()], [latency_ns - sum(times_ns)])
        run.add(totals, capture, index)
    return run


@cache
def runs(series, slowdown=0):
    """Return a series' runs, with every time multiplied by 1 + `slowdown`."""
    path = PROJECT / "tests/fixtures/noise" / f"{series}.json.xz"
    data, factor = json.loads(lzma.decompress(path.read_bytes())), round(1000 * (1 + slowdown))
    made = []
    for number, rows in enumerate(data["runs"]):
        run = run_from(data["ops"], [[us * factor for us in row] for row in rows], str(number))
        run.settle()
        made.append(RunStats.from_bytes(run.to_bytes()))
    return made


def side(chosen):
    first, *others = (run.copy() for run in chosen)
    for other in others:
        first.add_repeat(other)
    return first


def draws(series, count, repeats):
    """Yield the positions of each side's runs: neighbours for one run, and otherwise at random."""
    positions, chance = range(len(runs(series))), random.Random(1)
    if count == 1:
        for a, b in pairwise(positions):
            yield from (([a], [b]), ([b], [a]))
        return
    for _ in range(repeats):
        chosen = chance.sample(positions, 2 * count)
        yield chosen[:count], chosen[count:]


def outcomes(all_series, count, slowdown, repeats=10, statistic="typical"):
    """Count the outcomes of a limit of 5%, with `count` runs a side."""
    counts = Counter()
    for series in all_series:
        for before, after in draws(series, count, repeats):
            base = side(runs(series)[n] for n in before)
            new = side(runs(series, slowdown)[n] for n in after)
            found = Slowdown(Latencies.of(base), Latencies.of(new))
            counts[change_result(found, statistic, 0.05).outcome] += 1
    return counts


def _shares(counts):
    return " / ".join(
        f"{100 * counts[outcome] / counts.total():.0f}"
        for outcome in ("failed", "inconclusive", "passed")
    )


if __name__ == "__main__":
    for name, group in (("Design", DESIGN), ("Held out", HELD_OUT)):
        for count in (1, 3, 5):
            cells = [_shares(outcomes(group, count, s, 100)) for s in (0, 0.1, 0.3)]
            tail = _shares(outcomes(group, count, 0, 100, "p90"))
            print(f"| {name} | {count} | {' | '.join(cells)} | {tail} |", flush=True)
