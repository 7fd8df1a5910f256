"""What fails a job, what passes it, and what is never pooled on the way."""

import json

import pytest

from tests.analysis.support import command, comparisons, picked, summaries, xcore_log
from tests.support import ascend, litert, rknn
from tests.support.files import write_tree

WHOLE = xcore_log([("XC_conv2d_v2", 100_000 + n) for n in range(4)])
CUT = WHOLE.partition("node 2")[0]


def ticks(*lengths):
    return xcore_log(*([("XC_pad", length)] for length in lengths))


def benchmark(mean_us, graph="model", std=20, least=None, most=None, first=None):
    """benchmark_model's log, over 50 runs."""
    timings = f"count=50 first={first or mean_us} curr={mean_us} min={least or mean_us} "
    timings += f"max={most or mean_us} avg={mean_us} std={std}"
    table = litert.table([("CONV_2D", mean_us / 1000, 1, "[out]:0")])
    return (
        f"Graph: [{graph}.tflite]\n{litert.REGULAR}{'=' * 30} Run Order {'=' * 30}\n{table}\n"
        f"Timings (microseconds): {timings}\nMemory (bytes): count=0\n1 nodes observed\n"
    )


def layers(resize_on):
    return rknn.table(
        [
            ("Conv", "NPU", 10_000, "", "", "Conv:stem"),
            ("Resize", resize_on, 9, "", "", "Resize:up"),
        ]
    )


@pytest.fixture
def runs(tmp_path, monkeypatch):
    steady = [100_000 + n % 3 * 100 for n in range(31)]
    files = {
        "base": ticks(*steady),
        "throttled": ticks(*(n * 115 // 100 for n in steady[:16]), *(n * 2 for n in steady[16:])),
        "tail": ticks(*(n * (2 if at % 7 == 1 else 1) for at, n in enumerate(steady))),
        "spike": ticks(*steady[:20], 300_000, *steady[21:]),
        "noisy": ticks(100_000, 70_000, 140_000, 95_000),
        "average": benchmark(10_000, std=5000),
        "average+8": benchmark(10_800, std=5000),
        "average+2": benchmark(10_200, std=5000),
        "stalled": benchmark(13_000, std=5000, least=10_000),
        "misprinted": benchmark(2500, least=10_000),
        "jittery": ticks(*(n + (at % 3 - 1) * 2000 for at, n in enumerate(steady))),
        "whole": WHOLE * 30,
        "cut": WHOLE * 29 + CUT,
        "failing": WHOLE * 2 + CUT * 28,
        "npu": layers("NPU") * 3,
        "cpu": layers("CPU") * 3,
    }
    monkeypatch.chdir(write_tree(tmp_path, files))


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("diff base throttled --fail-above 5", 3, "The best case changed by +15.0%"),
        ("diff throttled base --fail-above 5", 0, "Faster: from"),
        ("summary throttled", 0, "from inference 16 on: 2.002 ms"),
        ("diff base noisy --fail-above 5", 0, "inferences a side would settle it"),
        ("diff base noisy --fail-above 5 --json", 0, '"status": "same"'),
        ("diff base noisy --fail-above 5 --fail-on-inconclusive", 3, "Inconclusive: from"),
        ("diff base base --fail-above 5 --fail-on-inconclusive", 0, "Within noise"),
        ("diff base base --fail-on-inconclusive", 2, "needs a limit"),
        ("diff base tail --fail-above 5", 0, "within the limit"),
        ("diff base tail --fail-p90-above 5", 3, "p90 latency changed by +99.8%. This is a"),
        ("diff base spike --fail-p99-above 5", 0, "The gate is inconclusive"),
        ("diff average average --fail-p99-above 5", 1, "has no p99 latency"),
        ("diff average average+8 --fail-above 5", 3, "whatever its spread"),
        ("diff average average+2 --fail-above 5", 0, "within the limit"),
        ("diff average stalled --fail-above 5", 0, "The new run was disturbed"),
        ("diff misprinted stalled --fail-above 5", 3, "This is a regression"),
        ("diff base throttled", 0, "There is one run a side"),
        ("diff base jittery", 0, "Noisier: from"),
        (
            "diff whole failing --fail-above 5",
            3,
            "93.3% of the inferences failed or were cut short.",
        ),
        (
            "diff whole failing --fail-on-fallback",
            3,
            "93.3% of the inferences failed or were cut short.",
        ),
        ("diff whole failing", 0, "28 of its inferences failed"),
        ("diff failing failing --fail-above 5", 0, "It is within the limit"),
        ("diff failing failing --budget-ms 5", 3, "only without the failed inferences"),
        ("diff whole cut --fail-above 5", 0, "too few to fail the gate"),
        ("diff whole cut --fail-above 5 --fail-on-inconclusive", 3, "Inconclusive: from"),
        ("summary failing --budget-ms 5", 3, "93.3% of the inferences failed or were cut short."),
        ("diff npu cpu --fail-above 5", 0, "NPU to CPU, new fallback"),
        ("diff npu cpu --fail-on-fallback", 3, "New fallback: Resize:up."),
        ("diff cpu npu --fail-on-fallback", 0, "There is no new fallback."),
        ("diff cpu cpu --fail-on-fallback", 0, "There is no new fallback."),
        ("diff base base --budget-ms 0.9", 3, "Over budget"),
        ("summary base --budget-ms 1.1", 0, "Within budget"),
        ("summary tail --budget-ms 1.1 --budget-ms p90=1.5", 3, "Over budget: the p90"),
        ("summary average --budget-ms 9.5", 3, "Over budget"),
        ("summary average --budget-ms p99=20", 1, "cannot be checked"),
        ("summary base --budget-ms p50=1", 2, "is not one of"),
        ("summary base --budget-ms nan", 2, "not a number"),
    ],
)
def test_outcomes(arguments, status, words):
    done = command(*arguments.split(), columns=200)
    assert (done.exit_code, words in done.output) == (status, True), done.output


def test_a_printed_deviation_gives_an_interval(tmp_path):
    write_tree(tmp_path, {"a": benchmark(10_000, std=500), "b": benchmark(11_000, std=550)})
    [found] = comparisons(tmp_path / "a", tmp_path / "b")
    # Each mean is known to 5% / sqrt(50), and t is 2.63.
    assert found["interval"] == pytest.approx([0.0715, 0.1293], abs=0.001)


def test_a_printed_spread_is_shown_and_judged(tmp_path):
    log = benchmark(150_000, std=250_000, least=82_000, most=1_750_000, first=900_000)
    [found] = summaries(write_tree(tmp_path, {"run.log": log}))
    assert picked([found["printed"]], "inferences", "min_ns", "max_ns") == [(50, 82e6, 1750e6)]
    assert picked(found["findings"], "code", "time_ns") == [
        ("slow-first", 750e6),
        ("outliers", 32e6),
    ]


@pytest.mark.parametrize("paths", [("small/run.log", "large/run.log"), ("small.log", "large.log")])
@pytest.mark.parametrize("large_us", [11_000, 160_000])
def test_models_that_share_a_file_name_are_compared_apart(tmp_path, paths, large_us):
    for side, small_us in (("base", 10_000), ("new", 10_700)):
        logs = benchmark(small_us), benchmark(large_us)
        write_tree(tmp_path / side, dict(zip(paths, logs, strict=True)))
    found = comparisons(tmp_path / "base", tmp_path / "new", "--fail-above", 5)
    assert sorted(picked(found, "regression")) == [(False,), (True,)]


def test_repeats_of_a_model_under_other_paths_are_pooled(tmp_path):
    files = {"a/1.log": benchmark(10_000), "a/2.log": benchmark(10_200), "b/3.log": benchmark(9000)}
    [found] = comparisons(write_tree(tmp_path, files) / "a", tmp_path / "b")
    assert picked([found["base"]], "captures", "typical_ns") == [(["1.log", "2.log"], 10_100_000)]


@pytest.mark.parametrize(("kestrel_us", "status"), [(15_000, 3), (10_000, 1)])
def test_a_regression_outranks_a_missing_model(tmp_path, kestrel_us, status):
    files = {"a/1": benchmark(10_000, "kestrel"), "a/2": benchmark(50_000, "heron")}
    write_tree(tmp_path, files | {"b/1": benchmark(kestrel_us, "kestrel")})
    done = command("diff", tmp_path / "a", tmp_path / "b", "--fail-above", 5, "--json")
    assert done.exit_code == status
    assert picked(json.loads(done.stdout)["unmatched"], "side", "model") == [("base", "heron")]


def test_any_number_of_models_in_one_log_stay_apart_whatever_they_are_called(tmp_path):
    shared = [("XC_pad", 5), ("XC_conv2d_v2", 9), ("XC_add", 5)]
    log = xcore_log(*([*shared, (f"head{n}", 100 * n)] for n in range(1, 13)))
    found = summaries(write_tree(tmp_path, {"run.log": log * 2}), "--model", "m")
    assert picked(found, "inferences") == [(2,)] * 12


def test_two_sizes_of_one_network_stay_apart(tmp_path):
    wide = rknn.table().replace("(1,8,4,4)", "(1,9,4,4)")
    found = summaries(write_tree(tmp_path, {"run.log": (rknn.table() + wide) * 2}))
    assert picked(found, "inferences") == [(2,), (2,)]


def test_ranks_of_one_step_are_not_its_inferences(tmp_path):
    for rank in range(2):
        rows = [row | {"Device_id": rank} for row in ascend.op_rows([0], ids=True, Infer_ID=1)]
        write_tree(tmp_path, {f"rank{rank}.csv": ascend.table(rows)})
    assert picked(summaries(tmp_path), "rank", "inferences") == [("device 0", 1), ("device 1", 1)]


@pytest.fixture
def lab_tree(tmp_path):
    for side in ("base", "new"):
        for board in range(6):
            for model, length in (("kws", 100_000), ("vww", 300_000)):
                length += 30_000 * ((side, board, model) == ("new", 4, "kws"))
                files = dict.fromkeys(("n1/run.log", "n2/run.log"), ticks(*[length] * 3))
                write_tree(tmp_path / side / f"b{board}" / model, files)
    return tmp_path / "base", tmp_path / "new", "--path-template", "{board}/{model}/{run}/*"


def test_a_tree_begins_with_a_line_for_each_model_and_board_worst_first(lab_tree):
    lines = command("diff", *lab_tree, "--fail-above", 5).stdout.splitlines()
    assert " ".join(lines[1].split()) == "kws, b4 (regression) 1.000 ms 1.300 ms +30.0%"
    assert (lines.index(""), sum(line.startswith("Slower: ") for line in lines)) == (13, 1)
    done = command("summary", *lab_tree[1:], "--top", 1)
    lines = done.stdout.splitlines()
    assert (lines[1].split()[:6], lines[7].split()[:2]) == (
        ["vww,", "b0", "(ops", "only)", "2", "6"],
        ["kws,", "b4"],
    )
    assert (lines.index(""), len(lines) < 35, done.stderr) == (13, True, "")


def test_the_json_of_a_tree_has_board_and_run(lab_tree):
    found = summaries(*lab_tree[1:])
    assert picked(found[:2], "board", "model", "run") == [("b0", "kws", "n1"), ("b0", "kws", "n2")]
    slower = [one["new"] for one in comparisons(*lab_tree) if one["status"] == "slower"]
    assert picked(slower, "board", "run", "inferences") == [("b4", None, 6)]


def test_failures_in_a_capture_of_their_own_count_too(tmp_path):
    renamed = CUT.replace("XC_conv2d_v2", "XC_other_one", 1)
    files = {"base/a.log": WHOLE * 20, "new/a.log": WHOLE * 20, "new/b.log": renamed * 20}
    write_tree(tmp_path, files)
    [found] = comparisons(tmp_path / "base", tmp_path / "new", "--model", "m", "--fail-above", 5)
    assert picked(found["gates"], "gate", "outcome", "reason") == [
        ("change", "inconclusive", "failures"),
        ("failures", "failed", None),
    ]


def test_the_captures_of_a_named_model_are_its_runs(tmp_path):
    for side, lengths in (("base", (100, 101, 103)), ("new", (150, 153, 154))):
        write_tree(tmp_path / side, {f"{n}.log": ticks(*[n * 1000] * 4) for n in lengths})
    done = command("diff", tmp_path / "base", tmp_path / "new", "--model", "m", "--fail-above", 5)
    assert done.exit_code == 3
    assert "Over 3 runs a side, the change is between +4" in done.stdout
    assert "give --model to judge" in command("diff", tmp_path / "base", tmp_path / "base").stdout
