import gzip
import re
import textwrap

import pytest

from tests.support import executorch as et
from tests.support.executorch import delegated, event
from tests.support.files import write_tree
from tests.support.processes import PROJECT

#: ExecuTorch 1.5.1 wrote this for a small CNN on a CPU, with XNNPACK and five executions.
REAL = PROJECT / "tests" / "fixtures" / "executorch_cnn.etdp"


def below(root):
    """Return the outline of a root's descendants, without the marks of their timing."""
    return re.sub(r" \((?:~start|derived|estimated)\)", "", root.outline()).splitlines()[1:]


def test_a_real_dump_gives_the_figures_of_the_vendors_inspector(read):
    result = read(REAL.read_bytes())
    assert [root.duration for root in result.inferences] == [
        3214374,
        790719,
        544051,
        550882,
        543451,
    ]
    assert [root.duration for root in result.of_tier("setup")] == [1547638]
    first = result.inferences[0]
    assert [(span.name, span.duration) for span in first.children] == [
        ("XnnpackBackend", 252517),
        ("cumsum", 1660626),
        ("XnnpackBackend", 428839),
        ("mean", 830799),
        ("XnnpackBackend", 34311),
    ]
    assert [op.duration for op in first.children[0].children] == [26000, 108000, 17000]
    assert result.codes == []


def test_each_piece_of_work_appears_once(read):
    setup, first, second = read(et.dump(et.load(), [None, *et.execution()], et.execution())).roots
    assert setup.outline().splitlines() == [
        "setup: Program::load_method 0+9",
        "  level: Method::init 1+7",
    ]
    assert below(first) == [
        "  subgraph: XnnpackBackend 1+40",
        "    op: Convolution (NHWC, F32) IGEMM 1+30",
        "    op: Transpose (ND, X32) 31+5",
        "  op: cumsum 42+20",
    ]
    ops = [span for span in first.walk() if span.tier == "op"]
    assert [(op["npu.timing"], op["npu.op.fallback"]) for op in ops] == [
        ("placed", False),
        ("placed", False),
        ("measured", True),
    ]
    assert (setup["npu.run.start"], second["npu.duration.basis"]) == ("first", "end_to_end")


def test_without_a_delegate_nothing_is_a_fallback(read):
    [root] = read(et.dump([*et.kernel("add", 10, 900, 0), event("Method::execute", 5, 950)])).roots
    assert "npu.op.fallback" not in root.one("add").attributes


def test_a_method_that_only_returns_a_constant_is_no_inference(read):
    constant = [event("Method::execute", 20_000, 20_100)]
    result = read(et.dump(et.load(), constant, et.execution()))
    assert [root.tier for root in result.roots] == ["setup", "setup", "inference"]
    assert len(read(et.dump(constant)).inferences) == 1


def test_a_method_that_stops_early_has_failed(read):
    [root] = read(et.dump(et.execution()[:-1])).roots
    assert (bool(root.error), root["npu.duration.basis"]) == (True, "fragment")


def test_a_delegates_events_are_kept_without_their_call(read):
    events = et.execution()
    [root] = read(et.dump([*events[:2], events[-1]])).roots
    assert [span.duration for span in root.walk()] == [63_000, 35_000, 30_000, 5000]


def test_qualcomms_cycles_share_the_accelerators_time(read):
    ops = [
        delegated("Accelerator (execute) time (cycles)", 0, 4000),
        delegated("aten_convolution_default:OpId_17 (cycles)", 0, 3000),
        delegated("aten_relu_default:OpId_21 (cycles)", 0, 1000),
    ]
    [call] = read(et.one_call(*ops)).roots[0].children
    assert [op.duration for op in call.children] == [75_000, 25_000]
    total = delegated("Accelerator (execute) time (us)", 0, 40)
    [call] = read(et.one_call(*ops, total)).roots[0].children
    assert [(op.name, op.duration, op["npu.cycles"], op["npu.timing"]) for op in call.children] == [
        ("aten_convolution_default (estimated)", 30_000, 3000, "estimated"),
        ("aten_relu_default (estimated)", 10_000, 1000, "estimated"),
    ]
    assert (call["npu.device"], call["npu.executorch.accelerator_execute_time_us"]) == ("Qnn", 40)


def test_vulkans_shaders_keep_their_durations(read):
    name = '{"operator": {"name": "aten.relu.default"}, "kernel_name": "relu", "dispatch_id": 1}'
    phase = delegated("ETVK_COMPUTE_GRAPH_EXECUTE", 110_000, 190_000)
    [root] = read(et.one_call(phase, delegated(name, 10**15, 10**15 + 7000))).roots
    assert below(root)[1:] == [
        "    subgraph: ETVK_COMPUTE_GRAPH_EXECUTE 11+80",
        "      core: GPU 11+7",
        "        op: relu 11+7",
    ]
    assert (root.one("relu")["npu.op.type"], root.one("relu")["npu.timing"]) == (
        "aten.relu.default",
        "placed",
    )


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([(0, 5, 15), (1, 15, 45)], [(25_000, "estimated"), (75_000, "estimated")]),
        ([("a", 110_000, 120_000, 0, b"{}")], [(10_000, "estimated")]),
        (
            [("a", 110_000, 120_000), ("b", 130_000, 135_000)],
            [(10_000, "measured"), (5000, "measured")],
        ),
    ],
    ids=["Neutron", "Core ML", "on the runtime's clock"],
)
def test_only_a_delegates_real_times_are_measured(read, events, expected):
    [call] = read(et.one_call(*(delegated(*one) for one in events))).roots[0].children
    assert [(op.duration, op["npu.timing"]) for op in call.children] == expected


def test_a_boards_log_counts_cycles(read):
    assert read(et.log()).codes == ["assumed-clock"]
    result = read(et.log(), clock_mhz=100)
    [root] = result.inferences
    assert below(root) == [
        "  op: quantize_per_tensor 1+20",
        "  subgraph: EthosUBackend 25+510",
        "    subgraph: EthosUBackend::execute()NPU 30+500",
    ]
    assert (root["npu.cycles"], root["npu.timing"], result.codes) == (54_000, "estimated", [])
    assert [span["npu.device"] for span in root.children] == ["CPU", "EthosU"]


def test_a_clock_does_not_apply_to_a_dump_in_nanoseconds(read):
    assert read(et.run(), clock_mhz=100).outlines() == read(et.run()).outlines()


def test_the_cycle_counter_may_overflow(read):
    events = et.ethos_u(2**32 - 10_000)
    wrapped = [{**one, "start": one["start"] % 2**32, "end": one["end"] % 2**32} for one in events]
    assert read(et.dump(wrapped)).outlines() == read(et.dump(et.ethos_u())).outlines()


def test_a_terminal_may_wrap_the_log(read):
    wrapped = "".join(textwrap.fill(line, 80) + "\n" for line in et.log().splitlines())
    wrapped = wrapped.replace('echo\n"', 'echo "')
    assert read(wrapped).outlines() == read(et.log()).outlines()


def test_a_damaged_dump_in_a_log_costs_no_other(read):
    cut = et.log()[:-200] + "\nI [executorch] restarted\n"
    result = read(cut + et.log(), clock_mhz=100)
    assert (len(result.inferences), result.codes) == (1, ["cut-short"])


@pytest.mark.parametrize(
    "saved", [gzip.compress, lambda data: data[4:], lambda data: data + bytes(500)]
)
def test_it_may_be_compressed_padded_or_without_its_size(read, saved):
    assert read(saved(et.run())).outlines() == read(et.run()).outlines()


def test_joined_dumps_are_separate_runs(read):
    roots = read(et.run() + et.run()).roots
    assert ["npu.run.start" in root.attributes for root in roots] == [True, False, False] * 2


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (et.dump(et.load()), "no-inference"),
        (et.run()[:-9], "cut-short"),
        (et.run().replace(b"ED00", b"ED01"), "unsupported"),
        (et.dump(et.execution(0x0A0A0A)).replace(b"\n", b"\r\n"), "damaged"),
        (et.dump([event("Method::execute", 0, 0)]), "missing-detail"),
        (et.etrecord(), "companion"),
    ],
    ids=["only loaded", "cut", "version", "copied as text", "no timer", "ETRecord"],
)
def test_what_cannot_be_read_gets_its_cause(read, content, code):
    result = read(content)
    assert (result.roots, result.codes) == ([], [code])


def record_of(backend, instruction=0):
    return et.etrecord(forward={instruction: backend}, other={7: "OtherBackend"})


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({}, "DELEGATE_CALL"),
        ({"etrecord.bin": record_of("A")}, "A"),
        ({"etrecord.bin.gz": gzip.compress(record_of("A"))}, "A"),
        ({"model.bin": record_of("A"), "run.bin": b"the debug buffer"}, "A"),
        ({"etrecord.bin": record_of("A", instruction=2)}, "DELEGATE_CALL"),
        ({"a.etrecord": record_of("A"), "run_etrecord.bin": record_of("B")}, "B"),
        ({"a.etrecord": record_of("A"), "b.etrecord": record_of("B")}, "DELEGATE_CALL"),
        ({"a.etrecord": record_of("A"), "a.etdp": b""}, "DELEGATE_CALL"),
    ],
    ids=[
        "none",
        "one",
        "gzip",
        "any name",
        "of another model",
        "by name",
        "ambiguous",
        "of another dump",
    ],
)
def test_the_etrecord_that_fits_names_the_backend(read, tmp_path, files, name):
    write_tree(tmp_path, files)
    result = read(et.one_call(), "run.etdp")
    assert (result.roots[0].children[0].name, result.codes) == (name, [])


def test_a_cut_etrecord_is_reported_and_costs_only_the_names(read, tmp_path):
    write_tree(tmp_path, {"etrecord.bin": record_of("A")[:100]})
    result = read(et.one_call(), "run.etdp")
    assert (len(result.roots), result.codes) == (1, ["missing-detail"])
