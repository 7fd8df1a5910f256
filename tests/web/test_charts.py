"""The charts of a summary and of a diff have true figures, and show which of them are inferred."""

import pytest

from nputrace._analysis.comparison.diff import compare
from nputrace._model.records import Tier, Timing
from nputrace._web.icicle import Device
from nputrace._web.reports import diff_report, summary_reports
from tests.analysis.support import op, profile, run_of
from tests.analysis.test_phases import generation
from tests.support.trees import inference, span


def details(*roots, **options):
    run = profile(*roots, **options)
    [report] = summary_reports([run], {}, 1, 10)
    return report.details


def boxes(*roots):
    """Return each box's band, row, left edge and width, by its name."""
    [chart] = details(*roots)[0].icicles
    return {
        part.name: (band.title, row, round(left, 3), round(part.share, 3))
        for band in chart.bands
        for part, left, row in band.boxes
    }


def level(name, duration, start, *children):
    return span(duration, start, *children, name=name, tier=Tier.LEVEL)


def test_a_box_lies_under_its_parent_and_is_as_wide_as_its_share():
    ops = op("a", 300, 100, type="Conv"), op("b", 100, 400, type="Conv"), op("Add", 200, 500)
    root = inference(1000, 0, level("copy", 100, 0), level("run", 800, 100, *ops))
    assert boxes(root) == {
        "copy": ("By tier", 0, 0, 0.1),
        "run": ("By tier", 0, 0.1, 0.8),
        "Conv": ("By op type and op", 0, 0, 0.4),
        "a: Conv": ("By op type and op", 1, 0, 0.3),
        "b: Conv": ("By op type and op", 1, 0.3, 0.1),
        "Add": ("By op type and op", 0, 0.4, 0.2),
        "unattributed": ("By op type and op", 0, 0.6, 0.3),
    }


@pytest.mark.parametrize("count", [9, 300])
def test_the_icicle_is_of_the_typical_inference_which_no_stall_moves(count):
    stalls = (100_000 if n % 8 == 7 else 100 for n in range(count))
    found = boxes(*(run_of(op("Conv", 300), op("Add", add_ns)) for add_ns in stalls))
    assert {name: box[-1] for name, box in found.items()} == {"Conv": 0.75, "Add": 0.25}


def test_levels_that_ran_in_parallel_keep_their_widths_in_rows_of_their_own():
    root = inference(1000, 0, level("host", 700, 0), level("device", 600, 400))
    assert boxes(root) == {"host": ("By tier", 0, 0, 0.7), "device": ("By tier", 1, 0, 0.6)}


def test_parts_too_small_to_see_are_one_box():
    small = (op(f"op{n}", 1, type="Add") for n in range(200))
    assert boxes(run_of(op("Conv", 800), *small))["200 smaller"][1:] == (1, 0.8, 0.2)


def test_a_module_has_a_colour_and_looks_measured_only_if_all_its_ops_do():
    root = run_of(
        op("/net/head/Add", 100, fallback=True),
        op("/net/body/Add", 300, timing=Timing.ESTIMATED),
        op("/net/body/Mul", 300),
    )
    [chart] = details(root)[0].icicles
    [band] = [band for band in chart.bands if band.title == "By module"]
    assert {part.name: (str(part.device), part.mark) for part, _, _ in band.boxes} == {
        "net": ("", "estimated"),
        "body": ("", "estimated"),
        "head": ("fallback", None),
    }
    assert chart.colours == {Device(None, is_fallback=True): "orange"}
    assert (chart.root.mark, chart.marks) == ("derived", ["derived", "estimated"])


def test_small_ops_are_enlarged_and_keep_their_figures():
    ops = op("Conv", 75, 0, fallback=True), op("Add", 25, 75, fallback=True)
    root = inference(1000, 0, level("call", 1000, 0, level("run", 100, 0, *ops)))
    assert boxes(root) == {
        "call": ("By tier", 0, 0, 1),
        "run": ("By tier", 1, 0, 0.1),
        "Conv": ("By op type and op, enlarged from 10.0%", 0, 0, 0.75),
        "Add": ("By op type and op, enlarged from 10.0%", 0, 0.75, 0.25),
    }
    [chart] = details(root)[0].icicles
    assert chart.bands[-1].boxes[0].part.figures.endswith(" 7.5%")


def test_the_root_has_the_device_of_its_ops_if_they_share_one():
    [chart] = details(run_of(op("a", 3, fallback=True), op("b", 1, fallback=True)))[0].icicles
    assert (chart.root.device, chart.has_grey) == (Device(None, is_fallback=True), False)


def test_only_its_own_target_covers_a_dot():
    dots = details(*(inference(1000 + n * n % 41) for n in range(200)))[0].plot.dots
    targets = [dot.target for dot in dots]
    for dot in dots:
        over = [t for t in targets if 0 < dot.x - t.x < t.width and 0 < dot.y - t.y < t.height]
        assert over == [dot.target]


def test_levels_are_drawn_beside_ops_that_all_slowed_alike():
    def side(n):
        ops = [
            op(name, 1000 * n, 1000 * n * at, timing=Timing.ESTIMATED)
            for at, name in enumerate("ab")
        ]
        return profile(
            *(
                inference(
                    10_000 * n, 0, level("call", 10_000 * n, 0, level("run", 2000 * n, 0, *ops))
                )
                for _ in range(6)
            )
        )

    comparison = compare(side(1), side(2))
    [report] = diff_report(comparison, 10, None)
    assert comparison.ops_changed_alike
    assert [(bar.row.name, bar.effect_ns, bar.mark) for bar in report.chart.bars] == [
        ("call", 8000, None),
        ("a", 1000, "estimated"),
        ("b", 1000, "estimated"),
        ("Change of the mean inference", 10_000, None),
    ]


def test_the_plot_sets_the_warm_up_apart_without_flattening_the_rest():
    [detail] = details(*map(inference, (9000, 100, 120, 110, 100)))
    dots = detail.plot.dots
    assert [(d.sample.number, d.is_warm_up, d.is_off_scale) for d in dots[:2]] == [
        (0, True, True),
        (1, False, False),
    ]
    assert dots[1].y - dots[2].y > 50
    assert (dict(detail.plot.latencies)[dots[2].y], detail.plot.typical_ns) == ("120 ns", 108)


def test_a_long_run_is_drawn_with_real_inferences_and_keeps_its_outliers():
    durations_ns = [1000 + n % 7 for n in range(2000)]
    durations_ns[777], durations_ns[1501] = 5000, 400
    plot = details(*map(inference, durations_ns))[0].plot
    drawn = {dot.sample.number: dot.sample.latency_ns for dot in plot.dots}
    assert (plot.inferences, len(drawn) <= 360, drawn[777], drawn[1501]) == (2000, True, 5000, 400)
    assert all(durations_ns[number] == time_ns for number, time_ns in drawn.items())


def test_each_phase_of_a_language_model_has_its_own_charts():
    prefill, decode = details(*generation(32, 600), *generation(32, 700), format="onnxruntime")
    assert (prefill.phase, decode.phase) == ("Prefill", "Decode")
    assert [dot.sample.latency_ns for dot in prefill.plot.dots] == [600, 700]
    assert {dot.sample.latency_ns for dot in decode.plot.dots} == {30}


def test_a_change_that_is_spread_over_many_ops_is_drawn_by_op_type():
    def side(conv_ns):
        ops = [(f"c{n}", conv_ns, "Conv") for n in range(20)]
        ops += [(f"a{n}", 1000, "Add") for n in range(20)]
        return profile(*(run_of(*(op(n, ns, type=t) for n, ns, t in ops)) for _ in range(6)))

    [report] = diff_report(compare(side(1000), side(2000)), 3, None)
    assert [(bar.row.name, bar.effect_ns) for bar in report.chart.bars] == [("Conv", 20_000)]


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        (10, [("a", 4000), ("b", -2000), ("c", 1000)]),
        (2, [("a", 4000), ("b", -2000), ("everything else", 1000)]),
    ],
)
def test_the_bars_of_a_diff_add_up_to_the_change_of_the_mean(top, expected):
    base = profile(*(run_of(op("a", 5000), op("b", 3000), op("c", 1000)) for _ in range(6)))
    new = profile(*(run_of(op("a", 9000), op("b", 1000), op("c", 2000)) for _ in range(6)))
    [report] = diff_report(compare(base, new), top, None)
    *bars, total = [(bar.row.name, bar.effect_ns) for bar in report.chart.bars]
    assert (bars, total[1]) == (expected, 3000)
    assert (report.chart.bars[0].mark, report.chart.bars[-1].mark) == (None, "derived")
    assert [report.chart.x(time_ns) for time_ns in (-2000, 1000, 4000)] == [0, 50, 100]
    assert diff_report(compare(base, base), top, None)[0].chart is None
