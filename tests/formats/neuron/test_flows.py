"""Neuron 7's execution_result.json and dla_info.json."""

import json

import pytest


def entry(inference, *cores, subgraph=0):
    codes = [
        {
            "flows": [
                {"id": i, "pmu": {"endCycle": end, "events": [{"event": 7, "value": i}]}}
                for i, end in core
            ]
        }
        for core in cores
    ]
    return {
        "codes": codes,
        "graphIndex": 0,
        "inferenceID": inference,
        "subgraphIndex": subgraph,
        "target": "MDLA_5_0",
    }


def result_of(*entries):
    return json.dumps({"dlaID": "model-a", "inferences": entries})


def info(dla_id="model-a"):
    def flow(number, ops):
        return {
            "bufferAccesses": [{"buffer_id": 0, "offset": 0, "size": 64}] * 2,
            "id": number,
            "opIndices": ops,
        }

    codes = [{"flows": [flow(1, [0]), flow(2, [1]), flow(3, [2, 3])]}, {"flows": [flow(1, [9])]}]
    subgraph = {"buffers": [{"id": 0, "memoryType": "DRAM"}], "codes": codes}
    return json.dumps({"graphs": [{"subgraphs": [subgraph]}], "id": dla_id})


TWO_CORES = result_of(entry("71", [(1, 1000), (3, 4000)], [(1, 2500)]))


def test_end_cycles_are_running_counts_of_parallel_cores(read, tmp_path):
    (tmp_path / "any name").write_text(info())
    result = read(TWO_CORES, clock_mhz=500)
    [root] = result.roots
    assert result.codes == []
    assert root.outline().splitlines() == [
        "inference: inference (estimated) 0+8",
        "  subgraph: MDLA_5_0 (estimated) 0+8",
        "    core: core0 (estimated) 0+8",
        "      op: flow (estimated) 0+2",
        "      op: flow (estimated) 2+6",
        "    core: core1 (estimated) 0+5",
        "      op: flow (estimated) 0+5",
    ]
    flows = root.named("flow")
    assert [flow["npu.neuron.op_indices"] for flow in flows] == [[0], [2, 3], [9]]
    assert [
        flows[1][name] for name in ("npu.cycles", "npu.neuron.dram_bytes", "npu.neuron.pmu.7")
    ] == [3000, 128, 3]
    assert root["npu.inference.id"] == "71"


def test_an_assumed_clock_and_another_models_info_are_reported(read, tmp_path):
    (tmp_path / "dla_info.json").write_text(info("model-b"))
    result = read(TWO_CORES)
    assert result.codes == ["assumed-clock", "missing-detail"]
    assert result.roots[0].duration == 4000
    assert "npu.neuron.op_indices" not in result.roots[0].named("flow")[0].attributes


def test_subgraphs_with_one_id_are_one_inference(read):
    entries = entry("1", [(1, 100)]), entry("1", [(1, 50)], subgraph=1), entry("2", [(1, 70)])
    assert [root.duration for root in read(result_of(*entries)).roots] == [150, 70]


def test_rounding_does_not_add_up(read):
    [root] = read(result_of(entry("1", [(n, n) for n in range(1, 301)])), clock_mhz=3000).roots
    assert root.duration == 100


def test_console_lines_around_it_do_no_harm(read):
    assert (
        read(f"$ cat execution_result.json\n{TWO_CORES}\n$ ").outlines()
        == read(TWO_CORES).outlines()
    )


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (info(), "companion"),
        (TWO_CORES[:-40], "cut-short"),
        (TWO_CORES[:30], "cut-short"),
        (TWO_CORES.replace('"endCycle": 1000', '"endCycle": ?'), "damaged"),
        (TWO_CORES.replace('"endCycle": 1000', '"end": 1000'), "damaged"),
        (result_of(), "no-inference"),
    ],
)
def test_what_gives_no_spans_says_why(read, text, code):
    result = read(text)
    assert (result.roots, result.codes) == ([], [code])
