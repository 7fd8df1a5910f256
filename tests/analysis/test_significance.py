"""How often `diff` is wrong: on real noise, and on seeded runs of kinds that it lacks."""

import random

import pytest

from nputrace._analysis.comparison.diff import compare
from nputrace._analysis.reports.changed_rows import listings
from nputrace._analysis.runs.gates import Gates
from nputrace._analysis.runs.latency import step_at
from nputrace._analysis.runs.significance import Mean, margin, t_quantile
from tests.analysis.noise import DESIGN, HELD_OUT, outcomes, run_from, runs, side
from tests.analysis.support import comparisons, xcore_log
from tests.support.files import write_tree

LIMIT = Gates({"typical": 5})


@pytest.mark.slow
@pytest.mark.parametrize("series", [DESIGN, HELD_OUT])
def test_five_real_runs_a_side_seldom_fail_unchanged_and_never_pass_30_percent(series):
    same, slower = (outcomes(series, 5, slowdown, repeats=25) for slowdown in (0, 0.3))
    assert same["failed"] <= 0.04 * same.total()
    assert same["passed"] >= 0.4 * same.total()
    assert (slower["failed"] >= 0.8 * slower.total(), slower["passed"]) == (True, 0)


def test_a_percentile_is_tested_between_runs_too():
    same, slower = (outcomes(DESIGN, 5, slowdown, statistic="p90") for slowdown in (0, 0.3))
    assert same["failed"] <= 0.05 * same.total()
    assert slower["failed"] >= 0.7 * slower.total()


def test_one_run_a_side_on_an_overloaded_machine():
    same, slower = (outcomes(["minilm_overloaded"], 1, slowdown) for slowdown in (0, 0.3))
    assert (same["failed"], slower["passed"]) == (0, 0)
    assert slower["failed"] >= 0.6 * slower.total()


def test_on_an_overloaded_machine_the_best_cases_fail_the_gate():
    base, new = runs("minilm_overloaded")[1:11:2], runs("minilm_overloaded", 0.3)[0:10:2]
    [gate] = compare(side(base), side(new), LIMIT).gates
    assert (gate.outcome, gate.reason) == ("failed", "best-case")


def test_a_real_run_under_load_is_called_disturbed():
    calm, loaded = runs("minilm_overloaded")[:2]
    found = compare(calm, loaded, LIMIT)
    assert (found.change > 2, abs(found.best_change) < 0.03) == (True, True)
    assert (found.status, found.disturbed, found.inconclusive) == ("same", "new", True)
    assert found.gates[0].reason == "disturbed"
    found = compare(loaded, calm, LIMIT)
    assert (found.status, found.disturbed, found.gates[0].outcome) == ("same", "base", "passed")


def test_a_machines_slow_state_slows_every_op_alike():
    usual, slow = runs("minilm_quiet")[6:8]
    found = compare(usual, slow, LIMIT)
    assert (found.status, found.ops_changed_alike, found.regression) == ("slower", True, True)


def test_unchanged_real_runs_list_no_rows():
    for series in DESIGN:
        found = compare(side(runs(series)[0:10:2]), side(runs(series)[1:10:2]))
        assert (found.status, found.ops, found.modules) == ("same", [], [])


def normal(chance, count, spread=0.03):
    return [chance.gauss(1, spread) for _ in range(count)]


def run(scales, name="run", pool_scale=None):
    """A large op follows `scales`, and so does a small one unless it has its own scale."""
    rows = [(round(9e6 * scale), round(1e6 * (pool_scale or scale))) for scale in scales]
    return run_from([("conv", "Conv"), ("pool", "Pool")], [(sum(r), *r) for r in rows], name)


def test_steady_runs_that_differ_as_wholes_prove_little():
    chance = random.Random(7)

    def five():
        return side(
            run([level * one for one in normal(chance, 20, 0.002)], str(n))
            for n, level in enumerate(normal(chance, 5, 0.05))
        )

    found = [compare(five(), five(), Gates({"typical": 1})) for _ in range(50)]
    assert sum(one.regression or bool(one.ops) for one in found) <= 2
    assert sum(one.interval[0] < 0 < one.interval[1] for one in found) >= 48


def test_runs_that_agree_fail_a_slowdown_that_only_some_inferences_have():
    chance = random.Random(7)

    def five(stall):
        scales = [
            [s * (stall if n % 2 else 1) for n, s in enumerate(normal(chance, 30))]
            for _ in range(5)
        ]
        return side(run(one, str(n), 1) for n, one in enumerate(scales))

    found = compare(five(1), five(1.6), LIMIT)
    assert (found.regression, found.disturbed, abs(found.best_change) < 0.05) == (True, None, True)
    assert [row.name for row in found.ops] == ["conv"]


def test_a_slowdown_outside_the_ops_is_in_the_best_case():
    base, new = (
        run_from([("conv", "Conv")], [(ns + n % 3, 900) for n in range(20)]) for ns in (1000, 1300)
    )
    found = compare(base, new, LIMIT)
    assert (found.regression, found.base.best_ns, found.new.best_ns) == (True, 1000, 1300)
    assert [row.name for row in found.levels] == ["unexplained"]
    assert [row.name for row in next(listings(found, 10)).shown] == ["unattributed"]


def test_a_best_case_above_the_limit_never_passes():
    found = compare(run([1, 0.8, *[1] * 20]), run([1] * 22), LIMIT)
    assert (found.change, found.gates[0].outcome, found.gates[0].reason) == (
        0,
        "inconclusive",
        "best-case",
    )


def test_one_slower_op_does_not_point_to_the_machine():
    found = compare(run([1] * 9), run([1.3] * 9, pool_scale=1))
    assert (found.status, found.ops_changed_alike) == ("slower", False)


def test_a_wider_spread_is_noisier_and_neither_slower_nor_faster():
    chance = random.Random(7)
    pairs = [(run(normal(chance, 31, 0.003)), run(normal(chance, 31))) for _ in range(50)]
    wider, narrower = [compare(*pair) for pair in pairs], [compare(*p[::-1]) for p in pairs]
    assert sum(one.status != "same" for one in wider + narrower) <= 2
    assert (all(one.noisier for one in wider), any(one.noisier for one in narrower)) == (
        True,
        False,
    )


@pytest.mark.parametrize("throttled_from", [8, 16, 24])
def test_a_slower_run_fails_though_it_also_throttles(throttled_from):
    chance = random.Random(7)
    new = [s * (1.15 if n < throttled_from else 2) for n, s in enumerate(normal(chance, 31))]
    assert compare(run(normal(chance, 31)), run(new), LIMIT).regression


def test_a_doubling_is_caught_in_two_inferences_and_in_two_runs():
    assert compare(run([1, 1.05]), run([2.1, 2]), LIMIT).regression
    base, new = (side(run([s, s], str(s)) for s in scales) for scales in ((1, 1.1), (2, 2.3)))
    assert compare(base, new, LIMIT).regression


def test_as_many_inferences_as_it_asks_for_settle_it():
    chance, gates, settled = random.Random(7), Gates({"typical": 2}), []
    while len(settled) < 20:
        [gate] = compare(run(normal(chance, 8)), run(normal(chance, 8)), gates).gates
        if count := gate.inferences_needed:
            [again] = compare(run(normal(chance, count)), run(normal(chance, count)), gates).gates
            settled.append(again.reason != "noise")
    assert sum(settled) >= 0.75 * len(settled)


def test_the_margin_has_welchs_degrees_of_freedom():
    """With all the variance on one side of five, there are four, and t is 4.604."""
    assert margin(Mean(1, 0, 5), Mean(1, 1, 5)) == pytest.approx(4.604, abs=0.001)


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
