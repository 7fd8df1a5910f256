"""How often `diff` is wrong, on seeded runs whose truth is known."""

import random

import pytest

from nputrace._analysis.diff import compare
from nputrace._analysis.gates import Gates
from nputrace._analysis.latency import step_at
from nputrace._analysis.significance import t_quantile
from nputrace._analysis.stats import Kind, RunStats
from nputrace._analysis.sums import Operator, Table, Totals
from nputrace._model.records import Timing
from tests.analysis.support import comparisons, xcore_log
from tests.support.files import write_tree

PAIRS = 100
OPS = {Operator(f"op{n}", "Conv", None, 0, None, frozenset()): 10**5 * n for n in (1, 2, 3)}


def normal(chance, count):
    return [chance.gauss(1, 0.03) for _ in range(count)]


def skewed(chance, count):
    return [0.9 + chance.lognormvariate(-3, 0.8) for _ in range(count)]


def with_outliers(chance, count):
    return [one * (3 if chance.random() < 0.05 else 1) for one in normal(chance, count)]


def drifting(chance, count):
    """Each inference keeps most of its predecessor's deviation, as on a board that heats up."""
    deviations = [chance.gauss(0, 0.03)]
    while len(deviations) < count:
        deviations.append(0.7 * deviations[-1] + chance.gauss(0, 0.03 * 0.51**0.5))
    return [1 + one for one in deviations]


def throttling(chance, count):
    """Half as fast from some point in the middle of the run."""
    at = chance.randint(count // 4, count * 3 // 4)
    return [one * (1 + (n >= at)) for n, one in enumerate(normal(chance, count))]


def warming(chance, count):
    return [one * (1 + 0.3 * n / count) for n, one in enumerate(normal(chance, count))]


def two_modes(chance, count):
    """As when the scheduler chooses between a big core and a little one."""
    return [one * (1.6 if chance.random() < 0.35 else 1) for one in normal(chance, count)]


def heavy_tail(chance, count):
    return [0.9 + 0.1 * chance.paretovariate(1.5) for _ in range(count)]


def run(chance, noise, count, factor=1.0):
    """The noise is the whole inference's, so it does not average out over the ops."""
    made = RunStats("test", None, Kind.LISTED)
    for index, scale in enumerate(noise(chance, count)):
        own_ns = [round(ns * scale * factor * chance.gauss(1, 0.01)) for ns in OPS.values()]
        columns = {"own_ns": own_ns, "effect_ns": own_ns, "calls": [1] * len(OPS)}
        ops = Table(list(OPS), [Timing.MEASURED] * len(OPS), columns).as_sample()
        made.add(Totals(Timing.MEASURED, 1, sum(own_ns), ops=ops), "run", index)
    return made


def outcomes(noise, counts, factor=1.0, fail_above=0, new_noise=None, statistic="typical"):
    chance = random.Random(7)
    return [
        compare(
            run(chance, noise, counts[0]),
            run(chance, new_noise or noise, counts[1], factor),
            Gates({statistic: fail_above}),
        )
        for _ in range(PAIRS)
    ]


@pytest.mark.parametrize(
    ("noise", "counts"),
    [
        *((noise, (30, 30)) for noise in (normal, skewed, with_outliers, drifting)),
        *((noise, (30, 30)) for noise in (throttling, warming, two_modes, heavy_tail)),
        *((normal, counts) for counts in ((2, 2), (3, 3), (6, 6), (40, 4))),
    ],
)
def test_at_most_5_percent_of_equal_runs_are_flagged_in_any_way(noise, counts):
    flagged = sum(one.status != "same" or bool(one.ops) for one in outcomes(noise, counts))
    assert flagged <= 0.05 * PAIRS


@pytest.mark.parametrize("noise", [normal, skewed, with_outliers, warming])
def test_a_10_percent_slow_down_over_30_inferences_is_caught_95_percent_of_the_time(noise):
    found = outcomes(noise, (30, 30), factor=1.1, fail_above=5)
    assert sum(one.regression for one in found) >= 0.95 * PAIRS
    assert sum(one.interval[0] < 0.1 < one.interval[1] for one in found) >= 0.97 * PAIRS


@pytest.mark.parametrize("noise", [throttling, warming, two_modes, heavy_tail])
def test_a_steady_run_that_turns_unsteady_and_10_percent_slower_is_caught(noise):
    found = outcomes(normal, (30, 30), 1.1, 5, new_noise=noise)
    assert sum(one.regression for one in found) >= 0.9 * PAIRS


@pytest.mark.parametrize("noise", [throttling, two_modes, heavy_tail])
def test_30_percent_between_unsteady_runs_is_mostly_caught_and_seldom_passed(noise):
    found = outcomes(noise, (30, 30), 1.3, 5)
    assert sum(one.regression for one in found) >= 0.75 * PAIRS
    assert sum(one.regression or one.inconclusive for one in found) >= 0.9 * PAIRS


@pytest.mark.parametrize("noise", [throttling, two_modes])
def test_10_percent_in_both_of_two_modes_is_caught_however_the_runs_divide(noise):
    found = outcomes(noise, (30, 30), 1.1, 5)
    assert sum(one.regression for one in found) >= 0.85 * PAIRS
    assert sum(one.regression or one.inconclusive for one in found) >= 0.97 * PAIRS


def test_three_modes_are_not_taken_for_two():
    def three_modes(chance, count):
        return [one * chance.choice((1, 2, 4)) for one in normal(chance, count)]

    assert sum(one.regression for one in outcomes(three_modes, (30, 30))) <= 0.05 * PAIRS


def test_the_p90_gate_sees_a_tail_and_not_the_noise_of_one():
    def with_a_tail(chance, count):
        return [one * (2 if n % 7 == 1 else 1) for n, one in enumerate(normal(chance, count))]

    slower = outcomes(normal, (30, 30), 1, 5, with_a_tail, "p90")
    assert sum(one.regression for one in slower) >= 0.9 * PAIRS
    equal = outcomes(heavy_tail, (30, 30), 1, 5, statistic="p90")
    assert sum(one.regression for one in equal) <= 0.05 * PAIRS


def test_as_many_inferences_as_it_asks_for_settle_it():
    chance, gates, settled = random.Random(7), Gates({"typical": 2}), []
    while len(settled) < 40:
        found = compare(run(chance, normal, 8), run(chance, normal, 8), gates)
        if found.inconclusive:
            count = found.gates[0].inferences_needed
            again = compare(run(chance, normal, count), run(chance, normal, count), gates)
            settled.append(not again.inconclusive)
    assert sum(settled) >= 0.75 * len(settled)


def test_a_doubling_is_caught_in_two_inferences():
    assert sum(one.regression for one in outcomes(normal, (2, 2), factor=2)) >= 0.95 * PAIRS


def test_among_many_noisy_ops_only_the_one_that_changed_is_named(tmp_path):
    chance = random.Random(7)

    def log(factor):
        def ticks(node):
            return round(chance.gauss(10_000, 300) * (factor if node == 17 else 1))

        return xcore_log(*([("XC_conv2d_v2", ticks(n)) for n in range(50)] for _ in range(30)))

    write_tree(tmp_path, {"base": log(1), "new": log(1.1)})
    [found] = comparisons(tmp_path / "base", tmp_path / "new")
    [change] = found["ops"]
    assert (change["place"], change["status"]) == ("node 17", "slower")
    assert change["interval_ns"][0] < 10_000 < change["interval_ns"][1]


@pytest.mark.parametrize(
    ("inside", "freedom", "t"),
    [(0.99, 1, 63.657), (0.99, 2, 9.925), (0.95, 5, 2.571), (0.99, 30, 2.750), (0.999, 9, 4.781)],
)
def test_students_t_is_as_in_the_tables(inside, freedom, t):
    assert t_quantile(inside, freedom) == pytest.approx(t, abs=0.001)


def test_a_step_is_placed_at_its_first_inference():
    chance = random.Random(7)
    for at in [*range(6, 25)] * 5:
        scales = enumerate(normal(chance, 30))
        assert step_at([round(10**6 * scale * (1 + (n >= at))) for n, scale in scales]) == at
