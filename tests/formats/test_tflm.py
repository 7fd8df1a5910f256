import pytest

from nputrace._formats.cursor import Cursor
from nputrace._formats.tflm import records as reader
from tests.analysis.support import command, picked, summary_of
from tests.formats.test_saved_files import records
from tests.support.files import write_tree
from tests.support.tflm import OPS, csv, log, longer, per_tag

TICKS = sum(ticks for _, ticks in OPS)
RUNS = [longer(n) for n in range(4)]
DENSE = [("FULLY_CONNECTED", 60_000)] * 3


def ticks(result, basis="ops"):
    roots = (root for root in result.inferences if root["npu.duration.basis"] == basis)
    return [root["npu.tflm.ticks"] for root in roots]


def sums(runs):
    return [sum(ticks for _, ticks in run) for run in runs]


def test_the_milliseconds_give_the_rate_away(read):
    result = read(log())
    [root] = result.roots
    assert (root["npu.clock_mhz"], root["npu.timing"], result.codes) == (48, "estimated", [])
    assert [(op["npu.op.type"], op["npu.tflm.index"], op.duration) for op in root.children] == [
        ("RESHAPE", 0, 10_000),
        ("CONV_2D", 1, 26_875_000),
        ("FULLY_CONNECTED", 2, 2_000_000),
        ("SOFTMAX", 3, 100_000),
    ]


@pytest.mark.parametrize("mhz", [1, 48, 168, 240, 700])
def test_the_rate_does_not_follow_the_ticks(read, mhz):
    logs = (log([("CONV_2D", us * mhz)], mhz * 1000) for us in range(40_050, 42_000, 300))
    assert {read(text).roots[0]["npu.clock_mhz"] for text in logs} == {mhz}


def test_a_table_needs_the_rate_from_the_user(read):
    assert read(csv()).codes == ["assumed-clock"]
    result = read(csv(), clock_mhz=1.0)
    [root] = result.roots
    assert (root.duration, root["npu.timing"], result.codes) == (TICKS * 1000, "placed", [])


@pytest.mark.parametrize("between", ["", "\n", "score: 3\n"])
@pytest.mark.parametrize("style", [log, csv])
@pytest.mark.parametrize("cleared", [True, False])
def test_each_inference_is_read_once(read, between, style, cleared):
    reports = RUNS if cleared else [[op for run in RUNS[:n] for op in run] for n in range(1, 5)]
    assert ticks(read(between.join(map(style, reports)))) == sums(RUNS)


@pytest.mark.parametrize("between", ["", "score: 3\n"])
def test_equal_inferences_are_all_kept(read, between):
    assert ticks(read(between.join([log()] * 5))) == [TICKS] * 5


def test_a_model_of_one_type_is_not_cut_into_its_layers(read):
    assert len(read(log(DENSE)).inferences) == 1
    assert ticks(read("y = 0.5\n".join([log(DENSE)] * 3))) == [180_000] * 3
    assert ticks(read("y = 0.5\n".join(log(DENSE * n) for n in (1, 2, 3)))) == [180_000] * 3


def test_models_that_take_turns_stay_apart(read):
    text = f"{log()}next\n{log(DENSE)}next\n"
    assert ticks(read(text)) == [TICKS, 180_000]
    assert ticks(read(text * 2)) == [TICKS, 180_000] * 2


def test_other_output_inside_a_report_does_not_part_it(read):
    noisy = log().replace("FULLY", "wlan0: link is up\nFULLY")
    assert ticks(read(f"{log(longer(1))}next\n{noisy}")) == [TICKS + 4, TICKS]


@pytest.mark.parametrize("between", ["", "next\n"])
def test_a_report_that_lost_a_row_is_no_latency(read, between):
    result = read(between.join(map(log, [*RUNS[:2], OPS[:1] + OPS[2:], *RUNS[2:]])))
    assert (ticks(result), result.codes) == (sums(RUNS), ["damaged"])


def test_a_log_may_begin_and_end_inside_a_report(read):
    result = read("next\n".join(map(log, [OPS[2:], *RUNS, OPS[:2]])))
    assert (ticks(result), len(ticks(result, "fragment"))) == (sums(RUNS), 2)


@pytest.mark.parametrize("tag", ["Invoke", "KeywordRunNIerations(1)"])
def test_an_event_around_the_ops_is_the_inference(read, tag):
    ops = [(tag, TICKS + 48), *OPS]
    result = read(log([("InitializeKeywordRunner", 96_000)]) + (log(ops) + per_tag(ops)) * 2)
    assert [(root.tier, len(root.children)) for root in result.roots] == [
        ("setup", 1),
        ("inference", 4),
        ("inference", 4),
    ]
    assert ticks(result, "end_to_end") == [TICKS + 48] * 2


def test_a_loop_alone_is_a_mean(read):
    [root] = read(log([("KeywordRunNIerations(10)", 480_000)]), clock_mhz=48.0).roots
    assert (root.duration, root["npu.inference.count"]) == (1_000_000, 10)


def test_totals_by_tag_have_no_known_calls_and_may_accumulate(read, tmp_path):
    assert ticks(read(per_tag() + per_tag(OPS * 2) + per_tag(OPS * 3))) == [TICKS] * 3
    found = summary_of(tmp_path / "one", {"run.log": per_tag()})
    assert {row["calls"] for row in found["breakdown"]["op_types"]} == {None}


def test_ops_beside_an_accelerator_are_fallbacks(tmp_path):
    found = summary_of(tmp_path, {"run.log": log([("ethos-u", 9000), ("DEQUANTIZE", 2000)], 1000)})
    assert ("fallback", 2_000_000) in picked(found["findings"], "code", "time_ns")


def test_wrapped_and_unended_events(read):
    ops = read(csv([("CONV_2D", -(2**31)), ("SOFTMAX", -1)]), clock_mhz=1000.0).roots[0].children
    assert [op.duration for op in ops] == [2**31, 0]


def test_a_port_without_a_timer_is_declined(read):
    [error] = read(log([("CONV_2D", 0)])).diagnostics
    assert "GetCurrentTimeTicks" in error.remedy


@pytest.mark.parametrize("line", ["CONV_2D took 342000 us", "idle task took 12 ticks (3 ms)"])
def test_lookalikes_are_not_claimed(read, line):
    assert read(f"{line}\n").codes == ["unknown-format"]


def test_times_at_two_uncertain_rates_are_not_compared(tmp_path):
    write_tree(tmp_path, {"base.log": csv(), "new.log": log()})
    result = command("diff", tmp_path / "base.log", tmp_path / "new.log", "--fail-above", "5")
    assert "Not comparable" in result.stdout


@pytest.mark.parametrize("report", [log, csv, lambda ops: log(ops) + "next\n"])
def test_a_long_log_is_read_on_from_where_it_was_left(monkeypatch, report):
    monkeypatch.setattr(reader, "_GATHERED_ROWS", 30)
    text = "".join(report(longer(n)) for n in range(40))
    whole = [record.key for record in records(text)]
    assert len(whole) == 40
    for end in range(600, len(text), 331):
        cursor = Cursor()
        final = [record.key for record in records(text[:end], cursor) if not record.pending]
        rest = [record.key for record in records(text, cursor)]
        assert final + rest == whole
    assert len(rest) < 15


def looping(turns):
    turn = [("FULLY_CONNECTED", 5000), ("TANH", 900), ("ADD", 70), ("LESS", 30)]
    loop = [("WHILE", 530 + 6000 * turns), ("LESS", 30), *turn * turns]
    return [("QUANTIZE", 800), *loop, ("RESHAPE", 20), ("SOFTMAX", 650)]


@pytest.mark.parametrize("between", ["", "next\n"])
@pytest.mark.parametrize("style", [log, csv])
def test_a_loops_body_counts_once_however_often_it_runs(read, between, style):
    result = read(between.join(style(looping(turns)) for turns in (3, 0, 5)), clock_mhz=1.0)
    assert (ticks(result), result.codes) == ([20_000, 2000, 32_000], [])
    outermost = result.roots[0].children
    assert [(op["npu.tflm.index"], len(op.children)) for op in outermost] == [
        (0, 0),
        (1, 13),
        (2, 0),
        (3, 0),
    ]


def test_totals_by_tag_count_a_loop_by_its_body(read):
    assert ticks(read(per_tag(looping(3)))) == [19_500]


def test_a_branch_may_hold_a_loop_and_an_accelerator(read):
    rows = [("IF", 1000), ("WHILE", 300), ("LESS", 200), ("ethos-u", 650), ("SOFTMAX", 400)]
    [root] = read(log(rows), clock_mhz=1.0).roots
    assert root.outline().splitlines() == [
        "inference: inference 0+1400",
        "  subgraph: IF (~start) 0+1000",
        "    op: WHILE (~start) 0+300",
        "      op: LESS (~start) 0+200",
        "    subgraph: ethos-u (~start) 300+650",
        "  op: SOFTMAX (~start) 1000+400",
    ]


def test_variables_are_assigned_only_in_the_first_inference(read):
    first = [("CALL_ONCE", 100), ("VAR_HANDLE", 10), ("ASSIGN_VARIABLE", 60)]
    rest = [("VAR_HANDLE", 10), *OPS]
    result = read(log(first + rest) + log([("CALL_ONCE", 12), *rest]) * 2)
    assert (ticks(result), result.codes) == ([TICKS + 110, TICKS + 22, TICKS + 22], [])


def test_a_board_that_never_clears_may_restart(read):
    boot = "".join(csv([op for run in RUNS[:n] for op in run]) for n in range(1, 4))
    assert ticks(read(boot * 2)) == sums(RUNS[:3]) * 2
