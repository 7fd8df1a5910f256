import json
import re
import time

import pytest

from tests.analysis.support import command
from tests.support import litert, rknn, trinity, xcore
from tests.support.history import (
    TEMPLATE,
    day_name,
    inferences,
    write_example_lab,
    write_night,
    write_nights,
)
from tests.support.processes import EXAMPLES
from tests.web.support import text_of

STEADY, SLOWER = [inferences()] * 9, [inferences(conv_us=12_000)] * 4


def history(tree, *flags, **options):
    return command("history", tree, "--path-template", TEMPLATE, *flags, **options)


def answer(tree, *flags):
    return json.loads(history(tree, "--json", *flags).stdout)


@pytest.mark.slow
def test_it_finds_all_that_the_example_lab_has_and_nothing_else(tmp_path):
    found = json.loads(command("history", write_example_lab(tmp_path), "--json").stdout)
    assert [board["name"] for board in found["boards"] if board["silent"]] == ["rk3568-a"]
    assert [
        (*one["models"], one["scope"], one["confirmed"], [op["name"] for op in one["ops"]])
        for one in found["changes"]
    ] == [
        ("detector", "model", True, ["ConvRelu:/stage2/Conv"]),
        ("segmenter", "series", True, ["Resize:/neck/Resize"]),
        ("pose", "model", False, ["Conv:/head/Conv"]),
        ("wake-word", "model", True, []),
    ]
    detector, segmenter, *_ = found["changes"]
    sizes = [one["change"] for one in found["changes"]]
    assert sizes == pytest.approx([0.26 * 0.45, 0.05 * 7.5, 0.2 * 0.9, -0.16], abs=0.02)
    assert detector["attributes"] == [{"name": "driver", "before": "0.9.6", "after": "0.9.8"}]
    assert (segmenter["ops"][0]["new_device"], segmenter["attributes"]) == ("CPU", [])
    assert {run["inferences"] for one in found["series"] for run in one["runs"]} == {6}


def test_it_answers_in_a_few_lines(tmp_path):
    for board in ("a", "b", "c"):
        write_nights(tmp_path, STEADY + SLOWER, board)
    assert history(tmp_path).stdout.splitlines()[:3] == [
        "1 slowdown; 3 of 3 boards reporting",
        "",
        "m0 is 40.0% slower on all 3 boards",
    ]
    trend = f"▁▁▁▁▁▁▁▁▁████  since {day_name(9)} (run n09), 4 runs"
    assert trend in history(tmp_path, "--board", "a").stdout


def test_a_change_among_runs_with_no_names_has_a_plain_date_and_says_that_an_op_is_new(tmp_path):
    layers = [("Conv", "NPU", 8000, "", "", "Conv:a"), ("Pad", "NPU", 4000, "", "", "Pad:b")]
    for night in range(13):
        write_night(tmp_path, f"net-{night}.log", 12 - night, rknn.table(layers[: 1 + (night > 8)]))
    printed = command("history", tmp_path, "--path-template", "{model}-*").stdout
    assert f"since {day_name(9)}, 4 runs" in printed
    assert "Pad:b is new, and takes 4.000 ms" in printed


def test_a_warning_that_many_captures_have_is_printed_once(tmp_path):
    write_nights(tmp_path, [inferences().replace("8000", "8x00", 1)] * 5)
    printed = history(tmp_path).stderr
    assert re.fullmatch(r"(.*n00/run\.log:\d+: warning: .* \(and 4 more files\)\n)+", printed)


def test_files_that_are_not_recognised_are_named_in_one_line(tmp_path):
    write_nights(tmp_path, STEADY)
    for name in ("a.log", "b.log", "c.log"):
        (tmp_path / name).write_text("booting\n")
    done = history(tmp_path)
    [line] = done.stderr.splitlines()
    assert re.search(r"a\.log: skipped: .* \(and 2 more files\)$", line)
    assert done.exit_code == 0


def test_a_change_fails_a_job_until_it_is_accepted(tmp_path):
    tree = write_nights(tmp_path, STEADY + SLOWER)
    [change] = answer(tree)["changes"]
    statuses = [history(tree, *flags).exit_code for flags in ([], ["--fail-above", "50%"])]
    assert (*statuses, history(tree, "--fail-above", "30").exit_code) == (0, 0, 3)
    assert history(tree, "--fail-above", "30", "--accept", change["id"]).exit_code == 0
    assert answer(tree)["changes"] == [change | {"accepted": True}]
    assert history(tree, "--fail-above", "30", "--undo", change["id"]).exit_code == 3


def test_an_unconfirmed_change_fails_no_job(tmp_path):
    done = history(write_nights(tmp_path, STEADY + SLOWER[:1]), "--fail-above", "0")
    assert (done.exit_code, "Unconfirmed" in done.stdout) == (0, True)


def test_a_silent_board_fails_a_job_until_it_is_retired(tmp_path):
    write_nights(write_nights(tmp_path, STEADY[:4]), STEADY[:4], "old", last_nights_ago=3)
    assert history(tmp_path, "--fail-on-silent").exit_code == 3
    assert history(tmp_path, "--fail-on-silent", "--board", "b*").exit_code == 0
    assert history(tmp_path, "--fail-on-silent", "--retire", "old").exit_code == 0
    assert [board["retired"] for board in answer(tmp_path)["boards"]] == [False, True]


def test_a_filter_chooses_what_is_shown_and_not_what_is_compared(tmp_path):
    for board in ("a", "b", "c"):
        write_nights(write_nights(tmp_path, STEADY + SLOWER, board), STEADY[:1], board, "other")
    found = answer(tmp_path, "--board", "b", "--model", "m0")
    assert [(one["board"], one["model"]) for one in found["series"]] == [("b", "m0")]
    assert [one["boards"] for one in found["changes"]] == [["a", "b", "c"]]


def test_an_attribute_is_named_if_it_changed_with_the_step_and_not_every_night(tmp_path):
    for night, text in enumerate(STEADY + SLOWER):
        name, driver = f"b/m/n{night:02}/run.log", 1 + (night >= 9)
        write_night(tmp_path, name, 12 - night, text, driver=driver, commit=f"c{night}")
    [change] = answer(tmp_path)["changes"]
    assert [one["name"] for one in change["attributes"]] == ["driver"]


def test_a_gate_goes_by_the_worst_series(tmp_path):
    for board, conv_us in (("a", 12_000), ("b", 12_000), ("c", 12_900)):
        write_nights(tmp_path, STEADY + [inferences(conv_us=conv_us)] * 4, board)
    [change] = answer(tmp_path)["changes"]
    assert (change["change"], change["worst"]) == pytest.approx((0.4, 0.49))
    assert [history(tmp_path, "--fail-above", limit).exit_code for limit in (45, 50)] == [3, 0]
    statuses = [history(tmp_path, "--fail-above", 45, "--board", b).exit_code for b in "abc"]
    assert statuses == [0, 0, 3]
    complaint = history(tmp_path, "--fail-above", 45).stderr
    assert "m0 on c is 49.0% slower, and the limit is 45%" in complaint


def test_a_gate_goes_by_what_is_left_of_a_slowdown(tmp_path):
    write_nights(tmp_path, STEADY + SLOWER + [inferences(conv_us=8400)] * 7)
    assert [history(tmp_path, "--fail-above", limit).exit_code for limit in (3, 5)] == [3, 0]
    assert re.search(r"(?s)is 4\.0% slower.*It was 40\.0% at first", history(tmp_path).stdout)


def test_two_close_steps_that_release_0_1_accepted_as_one_stay_accepted(tmp_path):
    write_nights(tmp_path, STEADY + SLOWER[:3] + [inferences(conv_us=14_000)] * 6)
    [first] = [one["id"] for one in answer(tmp_path)["changes"] if one["first_run"] == "n09"]
    decisions = {"accepted": {first: time.time_ns()}, "retired": {}}
    (tmp_path / ".nputrace-decisions.json").write_text(json.dumps(decisions))
    assert [one["accepted"] for one in answer(tmp_path)["changes"]] == [True, True]


def test_captures_days_apart_are_different_runs_under_one_name(tmp_path):
    for night, text in enumerate(STEADY + SLOWER):
        write_night(tmp_path, f"b/m/nightly/{night}a.log", 12.01 - night, text)
        write_night(tmp_path, f"b/m/nightly/{night}b.log", 12 - night, text)
    found = answer(tmp_path)
    [series], [change] = found["series"], found["changes"]
    assert [(run["run"], run["inferences"]) for run in series["runs"]] == [("nightly", 8)] * 13
    assert (change["first_run"], len(change["ops"])) == (series["runs"][9]["at"], 1)


@pytest.mark.parametrize("flags", [[], ["--path-template", "{model}/*"]])
def test_the_sizes_of_a_sweep_in_one_file_are_series_of_their_own(tmp_path, flags):
    for night in range(13):
        means_us = 1000, 1100, 1200, 8000 if night < 9 else 12_000
        sweep = "".join(map(litert.latency, means_us))
        write_night(tmp_path, f"net/net-{night}.log", 12 - night, sweep)
    found = json.loads(command("history", tmp_path, "--json", *flags).stdout)
    assert [len(one["runs"]) for one in found["series"]] == [13] * 4
    [change] = found["changes"]
    assert (change["models"], change["change"]) == (["net (4)"], pytest.approx(0.5))


def test_very_many_launches_in_one_file_make_few_series_and_no_change(tmp_path):
    write_night(tmp_path, "net.log", 0, "".join(map(litert.latency, range(1000, 41_000, 1000))))
    found = json.loads(command("history", tmp_path, "--json").stdout)
    assert ([len(one["runs"]) for one in found["series"]], found["changes"]) == ([1] * 16, [])


def test_a_slowdown_of_an_estimate_is_marked_and_leaves_the_gate_inconclusive(tmp_path):
    for night in range(13):
        dump = trinity.dump(total_system_cycles=1500 if night < 9 else 3000)
        write_night(tmp_path, f"b0/m0/n{night:02}/run.json", 12 - night, dump)
    result = history(tmp_path, "--fail-above", 5)
    assert (result.exit_code, "is estimated, not measured" in result.stderr) == (1, True)
    assert "m0 is 100.0% slower (estimated) on b0" in result.stdout
    assert "Series (estimated)" in result.stdout
    write_nights(tmp_path, STEADY + SLOWER, model="m1")
    assert history(tmp_path, "--fail-above", 5).exit_code == 3
    page = text_of(history(tmp_path, "--html").stdout)
    assert "+100% estimated" in page
    assert "+40% ops only" in page
    runs = [one["runs"][0] for one in answer(tmp_path)["series"]]
    assert [(run["basis"], run["timing"]) for run in runs] == [
        ("end_to_end", "estimated"),
        ("ops", "derived"),
    ]


def test_numbered_files_share_a_series_only_if_their_ops_do_but_a_name_always_decides(tmp_path):
    def runs(*flags):
        found = json.loads(command("history", tmp_path, "--json", *flags).stdout)["series"]
        return {one["model"]: len(one["runs"]) for one in found}

    for night, (name, ops) in enumerate([("18", 18), ("19", 18), ("50", 50), ("50", 70)]):
        text = xcore.block([(n, "XC_conv2d_v2", 900) for n in range(ops)])
        write_night(tmp_path, f"net/n{night}/resnet-{name}.log", 4 - night, text)
    assert runs() == {"resnet": 2, "resnet-50": 2}
    assert runs("--path-template", "{model}/{run}/*") == {"net": 4}


def test_a_second_model_of_dated_files_is_not_named_after_its_first_night(tmp_path):
    for night, ops in enumerate((18, 18, 50, 50)):
        text = xcore.block([(n, "XC_conv2d_v2", 900) for n in range(ops)])
        write_night(tmp_path, f"resnet-{ops}_{day_name(night)}_02-00-00.log", 12 - night, text)
    found = json.loads(command("history", tmp_path, "--json").stdout)["series"]
    assert {one["model"]: len(one["runs"]) for one in found} == {"resnet": 2, "resnet-50": 2}


def test_boards_with_reset_dates_or_no_latency_are_shown_with_the_reason(tmp_path):
    write_nights(tmp_path, STEADY[:4], "reset", last_nights_ago=3)
    write_night(tmp_path, "reset/m0/n04/run.log", 3000)
    write_night(tmp_path, "failing/m0/n00/run.log", 0, xcore.block().partition("node 2")[0])
    failing, reset = answer(tmp_path)["boards"]
    assert ("no latency" in failing["problem"], "its clock" in reset["problem"]) == (True, True)
    done = history(tmp_path, "--fail-on-silent")
    assert (done.exit_code, "2 of 2 boards reporting, 2 to check" in done.stdout) == (0, True)
    assert "Check board reset" in history(tmp_path, "--html").stdout


@pytest.mark.parametrize("name", [day_name, "n{0}".format], ids=["dates", "numbers"])
@pytest.mark.parametrize("fault", ["1970", "fell back", "future"])
def test_wrong_file_dates_do_not_turn_a_slowdown_round(tmp_path, name, fault):
    for night, text in enumerate(STEADY + SLOWER):
        wrong_days = {"1970": 20_000, "fell back": 1825 * (night > 8), "future": -900}[fault]
        write_night(tmp_path, f"b/m/{name(night)}/run.log", 12 - night + wrong_days, text)
    found = answer(tmp_path)
    [change], [board] = found["changes"], found["boards"]
    assert (change["change"], change["first_run"]) == (pytest.approx(0.4), name(9))
    assert (board["silent"], "check its clock" in board["problem"]) == (False, True)


def test_files_that_were_copied_without_their_dates_are_dated_by_their_names(tmp_path):
    for night, text in enumerate(STEADY + SLOWER):
        write_night(tmp_path, f"b/m/{day_name(night)}/run.log", night / 86_400, text)
    found = answer(tmp_path)
    [change], [board] = found["changes"], found["boards"]
    assert (change["change"], change["first_run_at"][:10]) == (pytest.approx(0.4), day_name(9))
    assert (board["silent"], board["problem"]) == (False, None)


def test_a_board_that_seems_years_silent_has_a_hint_about_its_clock(tmp_path):
    [board] = answer(write_nights(tmp_path, STEADY[:4], last_nights_ago=1825))["boards"]
    hint = f"dated {board['last_run_at'][:10]}; check its clock if it still runs"
    assert (board["silent"], board["problem"].endswith(hint)) == (True, True)


def test_a_last_run_with_no_latency_and_a_board_with_no_profile_are_to_check(tmp_path):
    write_nights(tmp_path, STEADY[:4], "failing", last_nights_ago=1)
    write_night(tmp_path, "failing/m0/n04/run.log", 0, xcore.block().partition("node 2")[0])
    write_night(tmp_path, "broken/m0/n00/run.log", 0, "booting\n")
    broken, failing = (board["problem"] for board in answer(tmp_path)["boards"])
    assert ("no profile" in broken, "no latency" in failing) == (True, True)


def latencies_ms(tree):
    found = json.loads(command("history", tree, "--path-template", "{run}/*", "--json").stdout)
    return {s["model"]: [run["typical_ns"] / 1e6 for run in s["runs"]] for s in found["series"]}


def test_numbered_files_with_other_input_shapes_are_other_models(tmp_path):
    for night, size in enumerate((320, 640)):
        shapes = {"op_name": "Conv", "input_type_shape": [{"float": [1, 3, size, size]}]}
        events = [
            {"cat": "Node", "name": "conv_kernel_time", "ts": 10, "dur": 900, "args": shapes},
            {"cat": "Session", "name": "model_run", "ts": 5, "dur": 1000, "args": {}},
        ]
        text = json.dumps([event | {"ph": "X", "pid": 1, "tid": 1} for event in events])
        write_night(tmp_path, f"n{night}/yolo-{size}.json", 1 - night, text)
    assert latencies_ms(tmp_path) == {"yolo": [1], "yolo-640": [1]}


@pytest.mark.parametrize("first_night", [0, 2])
def test_numbered_files_of_one_run_are_repeats_only_if_their_latencies_agree(tmp_path, first_night):
    for night in range(4):
        for name in ("yolo-640", "trial-1", "trial-2"):
            write_night(tmp_path, f"n{night}/{name}.log", 4 - night)
        if night >= first_night:
            write_night(tmp_path, f"n{night}/yolo-320.log", 4 - night, inferences(conv_us=1000))
    assert sorted(latencies_ms(tmp_path).values()) == [[3] * (4 - first_night), [10] * 4, [10] * 4]


def test_captures_with_one_run_name_are_one_run_and_an_average_is_a_run(tmp_path):
    write_night(tmp_path, "b/listed/n1/a.log", 0, inferences(1, conv_us=8000))
    write_night(tmp_path, "b/listed/n1/b.log", 0, inferences(3, conv_us=12_000))
    write_night(tmp_path, "b/averaged/n1/a.log", 0, xcore.block(listed=[]))
    runs = [run for one in answer(tmp_path)["series"] for run in one["runs"]]
    assert [(run["inferences"], run["typical_ns"]) for run in runs] == [
        (1, 830_000),
        (4, 13_000_000),
    ]


def test_models_without_names_are_told_apart_by_their_files(tmp_path):
    for name in (
        "pose-2026-01-01.log",
        "pose-2026-01-02.log",
        "depth/2026-01-01.log",
        "net_fp16.log",
        "net_fp32.log",
    ):
        write_night(tmp_path, name, 0)
    found = json.loads(command("history", tmp_path, "--json").stdout)["series"]
    assert [(one["model"], len(one["runs"])) for one in found] == [
        ("depth", 1),
        ("net_fp16", 1),
        ("net_fp32", 1),
        ("pose", 2),
    ]
    assert "--path-template" in command("history", tmp_path).stdout


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--html"]])
def test_names_stay_text(tmp_path, form):
    printed = history(write_nights(tmp_path, STEADY + SLOWER, "<b>\x1b[2J"), *form).stdout
    assert "\x1b" not in printed
    assert {"": "<b>\\x1b[2J", "--markdown": "`<b>\\x1b[2J`", "--html": "&lt;b&gt;\\x1b[2J"}[
        "".join(form)
    ] in printed


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--accept", "nothing"], 2, "no change that holds has the id 'nothing'"),
        (["--retire", "nobody"], 2, "no board or model is called 'nobody'"),
        (["--board", "nobody"], 1, "no series matches; its boards include b0"),
        (["--json", "--html"], 2, "only one of"),
        (["--state", "elsewhere"], 2, "but not both"),
    ],
)
def test_mistakes(tmp_path, flags, status, message):
    done = history(write_nights(tmp_path, STEADY[:1]), *flags)
    assert (done.exit_code, message in done.stderr) == (status, True)


def test_a_damaged_file_of_decisions_is_named(tmp_path):
    (write_nights(tmp_path, STEADY[:1]) / ".nputrace-decisions.json").write_text("{")
    assert "decisions.json cannot be read" in history(tmp_path).stderr


def test_without_a_state_it_says_so():
    assert "there is no state" in command("history").stderr


def test_html_indents_nested_rows():
    assert "&emsp;&emsp;" in command("summary", EXAMPLES / "armnn", "--html").stdout


@pytest.mark.parametrize("name", ["summary", "diff", "history"])
def test_html_is_one_file_that_needs_nothing_else(tmp_path, name):
    tree = write_nights(tmp_path, STEADY + SLOWER)
    first, *_, last = sorted(tree.rglob("run.log"))
    paths = {"summary": [last], "diff": [first, last], "history": [tree]}[name]
    page = command(name, *paths, "--html").stdout
    assert page.startswith("<!doctype html>")
    assert ("14.00 ms" in page, "/stem/Conv" in page, "<style>" in page) == (True, True, True)
    assert re.findall(r'(?:href|src)="(?!#|data:)|<script|url\((?!#)', page) == []


def test_html_explains_a_confirmed_slowdown_before_a_costlier_unconfirmed_one(tmp_path):
    write_nights(tmp_path, STEADY + SLOWER)
    write_nights(tmp_path, [*STEADY, inferences(conv_us=30_000)], model="other")
    page = text_of(history(tmp_path, "--html", "--top", 1).stdout)
    assert re.findall(r"each run of (\w+)", page) == ["m0"]
