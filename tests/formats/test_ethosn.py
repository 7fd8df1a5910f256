import json

import pytest

from tests.support import armnn
from tests.support.ethosn import (
    COMMANDS,
    EPOCH_NS,
    STRIPES,
    converted,
    dump,
    entry,
    ns,
    shifted,
    trace_of_2020,
)
from tests.support.files import write_tree
from tests.support.processes import invoke
from tests.support.spans import roots_of


def test_stripes_lie_under_their_engines(read):
    counter = {"timestamp": ns(650), "type": "CounterSample", "counter_name": "DmaReads"}
    label = entry("25.03", 2, 300, "FirmwareLabel") | {"metadata": {"label": "end"}}
    buffer = entry("25.03", 0, -5, "BufferLifetime")
    result = read(dump(more=[counter | {"counter_value": 12}, label, buffer]))
    [root] = result.roots
    assert root.outline().splitlines() == [
        "inference: inference 0+800",
        "  subgraph: firmware 40+660",
        "    core: DMA (derived) 50+550",
        "      op: DmaRead 50+100",
        "      op: DmaWrite 510+90",
        "    core: MCE (derived) 160+240",
        "      op: MceStripe 160+240",
        "    core: PLE (derived) 200+300",
        "      op: PleStripe 200+300",
        "    subgraph: DmaReadSetup 45+5",
    ]
    assert (root.start, result.codes) == (EPOCH_NS, [])
    assert (root["npu.ethosn.counter.dma_reads"], root["npu.ethosn.labels"]) == ([12], ["end"])


@pytest.mark.parametrize("release", ["21.11", "22.08", "22.11"])
def test_commands_hold_their_transfers_and_stripes(read, release):
    [root] = read(dump(COMMANDS, release)).roots
    assert root.outline().splitlines()[2:] == [
        "    op: Command 50+250",
        "      op: Dma 55+65",
        "      op: Tsu 100+190",
        "    op: Command 310+380",
    ]
    assert [op["npu.ethosn.command_idx"] for op in root.named("Command")] == [0, 1]


@pytest.mark.parametrize("garbage", [b"abc", b'\xff}"\n\x00abc{', b"12", b""])
def test_a_label_that_is_not_json(read, garbage):
    label = entry("22.11", 2, 60, "") | {"metadata_value": int.from_bytes(b"\7abc", "little")}
    label["metadata"] = {"category": "FirmwareLabel", "chars": "@"}
    result = read(dump(COMMANDS, "22.11", [label, label]).encode().replace(b'"@"', garbage))
    assert (result.roots[0]["npu.ethosn.labels"], result.codes) == (["abc"] * 2, [])


def test_queued_requests_get_the_firmwares_runs_in_order(read):
    lifetimes = [("InferenceLifetime", 0, 900), ("InferenceLifetime", 10, 910)]
    runs = [("FirmwareInference", 20, 400), ("FirmwareInference", 410, 880)]
    first, second = read(dump([*lifetimes, *runs, ("FirmwareCommand", 420, 430)], "22.11")).roots
    assert (first.one("firmware").duration, second.one("firmware").duration) == (380_000, 470_000)
    assert (first.named("Command"), len(second.named("Command"))) == ([], 1)


@pytest.mark.parametrize("write", [dump, converted])
def test_what_never_ends_gets_no_invented_length(read, write):
    result = read(
        write(
            [STRIPES[0], ("FirmwareInference", 40, None), *STRIPES[3:], ("FirmwareUdma", 9, None)]
        )
    )
    firmware = result.roots[0].one("firmware")
    assert (firmware["npu.timing"], firmware.duration) == ("derived", 560_000)
    assert (result.roots[0].named("Udma"), result.codes) == ([], ["cut-short"])


def test_a_dump_that_is_cut_keeps_its_whole_inferences(read):
    text = dump(STRIPES + shifted(STRIPES, 1000))
    first, second = (result := read(text[:-300])).roots
    assert (first.outline(), first.error) == (read(text).outlines()[0], "")
    assert (bool(second.error), set(result.codes)) == (True, {"cut-short"})


def test_requests_that_start_together_are_two_traces(read):
    assert len({root.trace_id for root in read(dump(STRIPES[:1] * 2, "22.11")).roots}) == 2


def test_dumps_printed_in_turn_give_each_inference_once(read):
    assert len(read(dump() + dump(STRIPES + shifted(STRIPES, 1000))).roots) == 2
    assert read(dump([("BufferLifetime", 0, 5)])).codes == ["no-inference"]


def test_the_converters_times_are_nanoseconds_and_its_agents_are_ops(read):
    [root] = read(converted()).roots
    assert root.duration == 800_000
    assert root.one("DMA").outline().splitlines() == [
        "core: DMA (derived) 0+550",
        "  op: STREAMER (derived) 0+550",
        "    op: DmaRead 0+100",
        "    op: DmaWrite 460+90",
    ]
    assert root.one("STREAMER")["npu.busy_ns"] == 190_000
    assert root.one("CONVOLUTION")["npu.op.type"] == "CONVOLUTION"


def test_the_trace_of_2020(read):
    result = read(trace_of_2020())
    assert (len(result.roots), result.codes) == (2, ["assumed-clock"])
    assert result.outlines()[1].splitlines() == [
        "inference: inference (estimated) 0+120",
        "  op: CONVOLUTION (estimated) 0+100",
        "    op: DMA (estimated) 10+10",
        "  op: NEW_KIND (estimated) 110+10",
    ]
    op = read(trace_of_2020(), clock_mhz=1000).roots[0].one("CONVOLUTION")
    assert (op.duration, op["npu.timing"]) == (500, "measured")


def profile(inferences=1, name="EthosNPreCompiledWorkload_Execute"):
    runs = [(5000 + 2000 * n, 1000) for n in range(inferences)]
    return armnn.profile(armnn.event(name, [(start + 50, 900) for start, _ in runs]), runs=runs)


def convert(*paths):
    done = invoke("convert", *paths, "--to", "otlp-proto", "-o", "-")
    assert done.returncode == 0, done.stderr
    return roots_of(done.stdout)


def test_a_capture_nests_under_the_profile_of_its_run(tmp_path):
    write_tree(tmp_path, {"a.json": dump(), "b.json": profile(), "notes.txt": "armnn ethosn"})
    invoke("convert", tmp_path, "-o", tmp_path / "own output.json")
    for paths in ([tmp_path], [tmp_path / "b.json"], [tmp_path / "a.json", tmp_path / "b.json"]):
        [root] = convert(*paths)
        assert root.one("EthosNPreCompiled").outline().splitlines()[:5] == [
            "subgraph: EthosNPreCompiled 0+900",
            "  subgraph: Ethos-N inference (~start) 0+800",
            "    subgraph: firmware (~start) 40+660",
            "      core: DMA (derived) 50+550",
            "        op: DmaRead (~start) 50+100",
        ]
    assert [root["npu.format"] for root in convert(tmp_path / "a.json")] == ["ethosn"]


def test_a_capture_too_large_to_parse_twice_nests_too(read, tmp_path):
    (tmp_path / "a.json").write_text(dump() + " " * 2**21)
    assert read(profile()).roots[0].one("Ethos-N inference").duration == 800_000


def test_the_trace_of_2020_nests_under_a_workload_that_is_an_op(read, tmp_path):
    (tmp_path / "trace.json").write_text(trace_of_2020())
    result = read(profile(2, "EthosNConvWorkload_Execute"))
    assert [root.one("CONVOLUTION").duration for root in result.roots] == [100_000] * 2
    assert result.codes == ["assumed-clock"]


@pytest.mark.parametrize(
    "files",
    [
        {"b.json": profile(2)},
        {"b.json": profile(name="RefPadWorkload_Execute")},
        {"b.json": profile(), "c.json": profile()},
        {"b.json": profile(), "c.json": json.dumps(json.loads(dump()))},
    ],
)
def test_files_that_do_not_agree_stay_apart(tmp_path, files):
    roots = convert(write_tree(tmp_path, {"a.json": dump(), **files}))
    assert roots[0]["npu.format"] == "ethosn"
    assert not any(root.named("Ethos-N inference") for root in roots)


def test_a_dump_without_ops_names_the_settings_that_were_missing(read):
    result = read(dump([("InferenceLifetime", 0, 800)]))
    [diagnostic] = result.diagnostics
    assert (len(result.inferences), diagnostic.code) == (1, "missing-detail")
    assert "profiling=1" in diagnostic.remedy
    assert "firmwareBufferSize" in diagnostic.remedy
