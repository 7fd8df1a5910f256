import math
import random
from dataclasses import replace

import pytest

from nputrace._analysis.history.assessment import assess
from nputrace._analysis.history.decisions import Decisions
from nputrace._analysis.history.report import Report
from nputrace._analysis.history.series import Series
from tests.support.history import DAY_NS, NoisyLab, series


def changes(all_series, known=()):
    return assess(all_series, lambda key, run: None, known).changes


def confirmed(all_series):
    return [change for change in changes(all_series) if change.confirmed]


def outline(change):
    return change.scope, change.direction, change.first_run, len(change.boards), len(change.models)


def noisy(seed, *levels, sigma=0.01):
    """Each level is a latency and how many nights it lasts."""
    rng = random.Random(seed)
    return [ms * math.exp(rng.gauss(0, sigma)) for ms, nights in levels for _ in range(nights)]


def test_noise_and_bad_nights_are_rarely_confirmed_as_a_change():
    alarms = set()
    for seed in range(4):
        lab = NoisyLab(seed, nights=40)
        alarms |= {c.id for nights in range(8, 41, 4) for c in confirmed(lab.series(nights))}
    assert len(alarms) <= 1  # in 23 weeks of a lab


@pytest.mark.parametrize("named", [True, False])
def test_three_percent_shows_on_forty_boards_though_each_is_noisier(named):
    lab = NoisyLab(1, boards=40, sigma=0.04).step(22, 0.03, models=[2])
    [change] = confirmed(lab.series(named=named))
    assert (change.scope, change.models, len(change.boards) > 30) == ("model", ["m2"], True)
    assert min(affected.change for affected in change.series) > 0
    assert change.change == pytest.approx(0.03, abs=0.008)
    assert change.first_run == ("n22" if named else "1970-01-24T00:00:00Z")


@pytest.mark.parametrize(
    ("shape", "where", "expected"),
    [
        ((8, 5), {}, ("lab", 8, 5)),
        ((8, 5), {"boards": [3]}, ("board", 1, 5)),
        ((8, 5), {"models": [1]}, ("model", 8, 1)),
        ((8, 5), {"boards": [3], "models": [1]}, ("series", 1, 1)),
        ((8, 5), {"boards": [0, 1, 2], "models": [1]}, ("model", 3, 1)),
        ((8, 5), {"boards": [0, 1, 2, 3, 4, 5], "models": [1]}, ("model", 6, 1)),
        ((8, 5), {"boards": [3], "models": [0, 1]}, ("board", 1, 2)),
        ((8, 5), {"models": [0, 1, 2]}, ("model", 8, 3)),
        ((2, 2), {}, ("lab", 2, 2)),
        ((2, 2), {"models": [1]}, ("model", 2, 1)),
        ((6, 1), {}, ("model", 6, 1)),
        ((6, 2), {"models": [1]}, ("model", 6, 1)),
        ((1, 6), {}, ("board", 1, 6)),
        ((1, 1), {}, ("series", 1, 1)),
    ],
)
def test_one_cause_is_one_entry_that_names_what_it_covers(shape, where, expected):
    [change] = confirmed(NoisyLab(2, *shape, sigma=0.01).step(18, 0.25, **where).series())
    assert outline(change) == (expected[0], "slower", "n18", *expected[1:])
    assert change.change == pytest.approx(0.25, abs=0.03)


def test_earlier_changes_do_not_confuse_later_ones_and_the_costliest_comes_first():
    lab = NoisyLab(3, nights=60, sigma=0.01).step(12, -0.2, models=[0]).step(24, 0.1, models=[1])
    lab.step(36, 0.3, models=[4]).step(48, 0.12, models=[2])
    found = [(*change.models, change.first_run) for change in confirmed(lab.series())]
    assert found == [("m4", "n36"), ("m2", "n48"), ("m1", "n24"), ("m0", "n12")]


def test_another_board_s_bad_nights_do_not_widen_a_series_change():
    lab = NoisyLab(2, sigma=0.01).step(25, 0.4, boards=[1], models=[1])
    lab.ms[4, 1][25:] = [ms * bad for ms, bad in zip(lab.ms[4, 1][25:], [1.2] * 2, strict=False)]
    assert list(map(outline, confirmed(lab.series()))) == [("series", "slower", "n25", 1, 1)]


def test_clear_steps_on_consecutive_nights_have_their_own_dates_and_boards():
    lab = NoisyLab(0, sigma=0.005, bad_nights=0).step(15, 0.1, models=[1]).step(16, 0.1, models=[2])
    lab.step(20, 0.1, range(4), [3]).step(21, 0.3, models=[3])
    found = {(c.first_run, *c.models, len(c.boards)): c.change for c in changes(lab.series())}
    expected = {("n15", "m1", 8): 0.1, ("n16", "m2", 8): 0.1, ("n20", "m3", 4): 0.1}
    assert found == pytest.approx(expected | {("n21", "m3", 8): 0.3}, abs=0.015)


def test_a_bad_last_night_of_a_board_that_stopped_does_not_join_a_confirmed_change():
    lab = [series([10] * 25 + [14] * 5, "a"), series([10] * 25 + [14.5], "b")]
    lab += (series([10] * 30, board) for board in "cdef")
    assert [change.boards for change in confirmed(lab)] == [["a"]]


@pytest.mark.parametrize(("sigma", "models"), [(0.005, [2]), (0.02, range(5))])
def test_a_slowdown_soon_after_an_improvement_shows_in_a_large_lab(sigma, models):
    for seed in range(3):
        lab = NoisyLab(seed, 12, sigma=sigma, bad_nights=0).step(13, -0.15, models=[2])
        found = confirmed(lab.step(17, 0.35, [6], models).series())
        [change] = [one for one in found if one.direction == "slower"]
        assert (change.boards, change.models) == (["b6"], [f"m{n}" for n in models])
        assert (change.first_run, change.change) == ("n17", pytest.approx(0.35, abs=0.07))


def test_a_noisy_series_does_not_share_an_entry_with_a_step_of_a_quarter_of_its_size():
    modes = [0.88, 1.0, 1.13] * 11
    varying = [10 * mode * (1.4 if night >= 16 else 1) for night, mode in enumerate(modes)]
    found = confirmed([series(varying, "a"), series(noisy(1, (10, 16), (11, 16)), "b")])
    assert [one.boards for one in found] == [["a"], ["b"]]


def test_two_bad_nights_beside_a_step_are_no_steps():
    [change] = confirmed([series(noisy(0, (10, 11), (15, 2), (8.5, 17)))])
    assert (change.first_run, change.change) == ("n13", pytest.approx(-0.15, abs=0.02))


@pytest.mark.parametrize("seed", range(25))
def test_overlapping_steps_each_show_once_with_their_own_size_night_and_series(seed):
    rng, lab, planted = random.Random(seed), NoisyLab(seed, 8, 4, 28, 0.005, bad_nights=0), {}
    steps = [
        (night, rng.sample(range(8), rng.choice((1, 2, 4, 8))), rng.sample(range(3), count))
        for night, count in ((8, 1), (rng.choice((12, 13)), 2), (17, 1), (rng.choice((21, 22)), 1))
    ]
    for night, boards, models in [*steps, (8, range(8), [3])]:
        lab.step(night, size := rng.choice((0.1, 0.2, 0.4)), boards, models)
        planted |= {(f"b{b}", f"m{m}", f"n{night}"): size for b in boards for m in models}
    found = confirmed(lab.series())
    shown = [((a.board, a.model, c.first_run), c.change) for c in found for a in c.series]
    assert (dict(shown), len(shown)) == (pytest.approx(planted, abs=0.025), len(planted))
    assert len({change.id for change in found}) == len(found) <= 5


def three_boards(*levels):
    return [series(noisy(n, *levels, sigma=0.005), f"b{n}") for n in range(3)]


def sizes(found):
    assert all(change.confirmed and len(change.series) == 3 for change in found)
    return pytest.approx({change.first_run: change.change for change in found}, abs=0.012)


@pytest.mark.parametrize(
    ("slow", "fixed", "again"), [(4, 2, 9), (4, 2, 4), (8, 2, 5), (8, 3, 6), (10, 2, 10), (2, 2, 8)]
)
def test_a_slowdown_that_returns_after_a_brief_fix_is_reported_once(slow, fixed, again):
    lab = three_boards((10, 14), (12, slow), (10, fixed), (12, again))
    known = changes([Series(one.key, one.runs[: 14 + slow]) for one in lab])
    assert sizes(changes(lab)) == {f"n{14 + slow + fixed}": 0.2}
    assert sizes(changes(lab, known)) == {f"n{14 + slow + fixed}": 0.2}
    small = confirmed(three_boards((10, 14), (10.6, slow), (10, fixed), (10.6, again)))
    for one in lab:
        shown = [a.change for change in small for a in change.series if a.key == one.key]
        assert sum(shown) == pytest.approx(0.06, abs=0.015)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([(14, 7), (10.4, 7)], {"n12": 0.04, "n19": -0.257}),
        ([(14, 20), (12.8, 4)], {"n12": 0.28}),
        ([(14, 85), (11, 6)], {"n12": 0.1, "n97": -0.214}),
        ([(14, 7), (10.4, 3), (14, 5)], {"n12": 0.4}),
        ([(12, 6), (14.4, 6), (10, 6)], {}),
        ([(13, 6), (14.3, 6), (11, 6)], {"n18": 0.1}),
        ([(13, 3), (14.3, 3), (11.44, 9)], {"n12": 0.144, "n18": -0.2}),
        ([(8, 3), (12, 3), (15, 9)], {"n15": 0.5, "n18": 0.25}),
        ([(13, 3), (14.3, 9)], {"n12": 0.3, "n15": 0.1}),
        ([(12, 2), (13.8, 9)], {"n12": 0.2, "n14": 0.15}),
        ([(11, 1), (14, 9)], {"n12": 0.1, "n13": 0.273}),
        ([(12, 1), (14.4, 1), (15.84, 9)], {"n12": 0.2, "n13": 0.2, "n14": 0.1}),
        ([(13, 1), (11, 9)], {"n13": 0.1}),
    ],
)
def test_what_stands_of_close_steps_is_what_later_ones_have_not_undone(levels, expected):
    lab = three_boards((10, 12), *levels)
    known = changes([Series(one.key, one.runs[: 12 + levels[0][1]]) for one in lab])
    assert sizes(changes(lab)) == expected
    assert sizes(changes(lab, known)) == expected


def test_steps_two_runs_apart_each_keep_their_id():
    lab = three_boards((10, 12), (11, 2), (14, 9))
    known = [replace(change, id=change.first_run) for change in changes(lab)]
    for order in (known, known[::-1]):
        assert {c.first_run: c.id for c in changes(lab, order)} == {"n12": "n12", "n14": "n14"}


def test_a_change_that_is_too_old_to_search_shrinks_when_it_is_partly_fixed():
    lab = three_boards((10, 12), (14, 30), (11, 6))
    known = changes([Series(one.key, one.runs[:30]) for one in lab])
    found = changes([Series(one.key, one.runs[20:]) for one in lab], known)
    assert sizes(found) == {"n12": 0.1, "n42": -0.214}


@pytest.mark.parametrize(
    ("levels", "accepted_at", "expected"),
    [
        ([(13, 2), (13.72, 9)], {"n12": 14}, {"n12": True, "n14": False}),
        ([(13, 1), (15, 9)], {"n12": 13}, {"n12": True, "n13": False}),
        ([(12, 2), (13.8, 9)], {"n12": 20}, {"n12": True, "n14": False}),
        ([(12, 2), (13.8, 9)], {"n12": 14, "n14": 17}, {"n12": True, "n14": True}),
    ],
)
def test_close_steps_are_accepted_one_by_one(levels, accepted_at, expected):
    lab, decisions = three_boards((10, 12), *levels), Decisions()
    for first_run, nights in accepted_at.items():
        shown = changes(so_far := [Series(one.key, one.runs[:nights]) for one in lab])
        [change] = [change for change in shown if change.first_run == first_run]
        decisions.accept(change, so_far, (nights + 1) * DAY_NS, shown)
    assert {change.first_run: decisions.accepts(change) for change in changes(lab)} == expected


def test_two_sizes_in_one_model_on_one_night_are_two_entries_that_keep_their_ids():
    lab = NoisyLab(0, sigma=0.005, bad_nights=0).step(20, 0.1, range(4), [1])
    [known] = changes(lab.series(25))
    larger, smaller = changes(lab.step(20, 0.3, range(4, 8), [1]).series(), [known])
    assert (smaller.boards, smaller.id, larger.id != known.id) == (known.boards, known.id, True)
    assert (smaller.change, larger.change) == pytest.approx((0.1, 0.3), abs=0.02)


def test_a_sum_of_ops_is_not_compared_with_a_measured_latency():
    bases = ["ops"] * 12 + ["end_to_end"] * 16
    assert changes([series([10] * 12 + [15] * 16, basis=bases)]) == []
    assert changes([series([10] * 12 + [15], basis=bases)]) == []
    [change] = changes([series([10] * 12 + [15] * 12 + [18] * 4, basis=bases)])
    assert (change.first_run, change.change) == ("n24", pytest.approx(0.2))


@pytest.mark.parametrize("timing", ["averaged", "estimated"])
def test_an_average_or_an_estimate_is_not_compared_with_a_measured_latency(timing):
    for timings in (["measured"] * 12 + [timing] * 6, [timing] * 12 + ["placed"] * 6):
        assert changes([series([10] * 12 + [15] * 6, timing=timings)]) == []


def test_estimates_beside_measurements_do_not_hide_their_slowdown():
    latencies = [10, 3] * 10 + [15, 3] * 5
    [change] = confirmed([series(latencies, timing=["measured", "estimated"] * 15)])
    assert (change.change, change.series[0].timing) == (pytest.approx(0.5), "measured")


def test_accepting_covers_that_step_in_those_series_and_nothing_later():
    def accepted(lab, nights=None):
        current = Report(assess(lab.series(nights), lambda key, run: None), decisions, 0)
        return {(c.first_run, len(c.boards)): c.accepted for c in current.changes}

    lab, decisions = (
        NoisyLab(0, sigma=0.005, bad_nights=0).step(15, 0.2, range(4), [0]),
        Decisions(),
    )
    decisions.accept(*changes(lab.series(19)), lab.series(19), 20 * DAY_NS)
    assert accepted(lab.step(19, 0.1, range(4), [0])) == {("n15", 4): True, ("n19", 4): False}
    assert accepted(lab.step(15, 0.2, [7], [0]), 19) == {("n15", 5): False}


def test_a_step_that_was_accepted_on_its_first_morning_alerts_if_it_grows():
    decisions, morning = Decisions(), [series([10] * 12 + [13])]
    decisions.accept(*changes(morning), morning, 14 * DAY_NS)
    later = [changes([series([10] * 12 + [13] + [ms] * 6)]) for ms in (13, 15)]
    assert [all(map(decisions.accepts, found)) for found in later] == [True, False]


def test_a_board_that_joins_after_a_change_is_no_change():
    lab = NoisyLab(4, nights=45, sigma=0.01).step(15, 0.3, models=[1])
    for model in range(5):
        lab.ms[7, model][:25] = [None] * 25
    assert list(map(outline, confirmed(lab.series()))) == [("model", "slower", "n15", 7, 1)]


@pytest.mark.parametrize(
    ("size", "where", "scope"),
    [
        (0.10, {"models": [1]}, "model"),
        (0.10, {"models": [1], "boards": [0, 1, 2, 3, 4]}, "model"),
        (0.25, {"models": [1], "boards": [2]}, "series"),
    ],
)
def test_a_large_step_shows_after_three_earlier_runs_and_goes_with_a_normal_one(size, where, scope):
    lab = (
        NoisyLab(6, nights=5, sigma=0.01)
        .step(3, size, **where)
        .step(4, -size / (1 + size), **where)
    )
    [change] = changes(lab.series(4))
    assert (change.scope, change.first_run, change.confirmed) == (scope, "n3", False)
    assert changes(lab.series()) == []


def test_two_earlier_runs_are_too_few():
    assert changes([series([10, 10, 20])]) == []


def test_ten_percent_on_both_of_two_boards_shows_the_next_morning():
    both = [series([ms, ms, ms, ms * 1.1], board) for board, ms in (("a", 10), ("b", 20))]
    assert list(map(outline, changes(both))) == [("model", "slower", "n3", 2, 1)]


@pytest.mark.parametrize(("last_ms", "expected"), [(11.25, [["m0"]]), (10.3, []), (9, [])])
def test_a_good_night_for_its_board_does_not_hide_a_jump_of_one_series(last_ms, expected):
    lasts_ms = last_ms, 9, 9, 9, 9
    lab = [series([10] * 12 + [ms], model=f"m{n}") for n, ms in enumerate(lasts_ms)]
    assert [change.models for change in changes(lab)] == expected


def test_a_change_keeps_its_id_from_the_first_morning_until_the_latency_returns():
    latencies = noisy(1, (10, 20), (13, 70), (10, 3))
    seen = [changes([series(latencies[:nights])]) for nights in (21, 22, 24, 50, 90)]
    assert len({change.id for [change] in seen}) == 1
    assert [change.confirmed for [change] in seen] == [False, False, True, True, True]
    assert changes([series(latencies)]) == []


def test_a_known_change_outlasts_its_first_runs_until_the_latency_returns():
    whole = series(noisy(2, (10, 20), (12, 40), (10, 4)))
    known = changes([Series(whole.key, whole.runs[:40])])
    assert changes([Series(whole.key, whole.runs[30:60])], known) == known != []
    assert changes([Series(whole.key, whole.runs[30:])], known)[0].direction == "faster"


def test_old_changes_that_two_daemons_remember_each_stay_once():
    lab = [series(noisy(2, (10, 10), (13, 85)), board) for board in "ab"]
    [first], [second] = (changes([one]) for one in lab)
    assert changes(lab, [first, second, second]) in ([first, second], [second, first])


def test_losing_an_improvement_that_had_lasted_is_a_regression():
    [change] = changes([series(noisy(3, (10, 20), (8, 20), (10, 8)))])
    assert (change.direction, change.first_run, change.confirmed) == ("slower", "n40", True)


def test_a_deterministic_chip_needs_two_percent():
    assert changes([series([10] * 20 + [10.1] * 20)]) == []
    assert confirmed([series([10] * 20 + [10.3] * 6)])[0].change == pytest.approx(0.03)


def test_an_op_that_left_the_accelerator_is_a_change_whatever_it_costs():
    def after(*counts):
        found = changes([series([10] * len(counts), fallback_ops=counts)])
        return [(change.first_run, change.confirmed) for change in found]

    assert after(2, 2, 2, 3) == [("n3", False)]
    assert after(2, 2, 2, 3, 3, 3, 3) == [("n3", True)]
    assert after(2, 2, 2, 3, 2) == after(2, 3, 2, 2, 3) == after(None, None, None, 3) == []


def silent(nights, now_days, **decided):
    assessment = assess([series(nights, start_ns=0)], lambda key, run: None)
    [board] = Report(assessment, Decisions(**decided), round(now_days * DAY_NS)).boards
    return board.silent


def test_a_board_is_silent_by_its_own_rhythm():
    nightly, weekly = [10] * 10, [10, *[None] * 6] * 4
    assert (silent(nightly, 10.1), silent(nightly, 10.3)) == (False, True)
    assert (silent(weekly, 21 + 8), silent(weekly, 21 + 9)) == (False, True)
    assert not silent([10, 10], 100)


def test_a_weekend_is_no_silence_but_a_missed_weekday_is():
    weekdays = ([10] * 5 + [None] * 2) * 3
    assert (silent(weekdays, 21.1), silent(weekdays, 21.3)) == (False, True)
    assert silent(weekdays[:16], 16.3)


def test_a_retired_board_is_not_silent_unless_it_ran_again():
    assert not silent([10] * 10, 20, retired={"b0": 12 * DAY_NS})
    assert silent([10] * 10, 20, retired={"b0": 5 * DAY_NS})


def test_a_model_is_silent_only_on_a_board_that_still_reports():
    lab = [series([10] * 10, "alive", "a"), series([10] * 5, "alive", "b")]
    lab.append(series([10] * 5, "dead", "c"))
    current = Report(assess(lab, lambda key, run: None), Decisions(), 10 * DAY_NS)
    assert [(kind, one.name) for kind, one in current.silent] == [("board", "dead"), ("model", "b")]


def test_a_model_that_stopped_on_one_board_is_silent_there_until_it_is_retired():
    lab = [series([10] * 10, board, model) for board, model in ("ax", "ay", "bx")]
    assessment = assess([*lab, series([10] * 5, "b", "y")], lambda key, run: None)
    current = Report(assessment, Decisions(), 10 * DAY_NS)
    assert [(kind, one.name) for kind, one in current.silent] == [("series", "y on b")]
    assert Report(assessment, Decisions(retired={"y on b": 9 * DAY_NS}), 10 * DAY_NS).silent == []
