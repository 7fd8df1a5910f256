"""The part of a profile that a person pastes into a report, without its banner or brackets."""

import json

import pytest

from tests.support import armnn, chrome, ethosn, neuron, onnxruntime

RUNS_OF_EVENTS = {
    "onnxruntime": [json.loads(event) for event in onnxruntime.run()],
    "chrome": chrome.step(1, 5000),
    "ethosn": json.loads(ethosn.converted()),
}


@pytest.mark.parametrize("name", RUNS_OF_EVENTS)
@pytest.mark.parametrize(
    ("separator", "indent"), [(",\n", None), ("\n", None), ("\n, ", None), (",", None), (",\n", 2)]
)
def test_events_without_brackets_give_what_the_array_gives(read, name, separator, indent):
    events = RUNS_OF_EVENTS[name]
    text = separator.join(json.dumps(event, indent=indent) for event in events)
    result = read(f"It is slow, see:\n```json\n{text},\n...\n```\n")
    assert (result.codes, result.roots[0]["npu.format"]) == ([], name)
    assert result.outlines() == read(json.dumps(events)).outlines()


def test_a_damaged_or_cut_event_among_them_is_counted(read):
    first, second, *rest = onnxruntime.run()
    assert read("\n".join([first, second[:60], *rest])).codes == ["damaged"]
    assert read("\n".join([first, second, *rest, first[:60]])).codes == ["cut-short"]


def test_a_neuron_report_without_its_headers_and_rules(read):
    rows = [
        line for line in neuron.report().splitlines(True) if not line.strip().startswith(("=", "-"))
    ]
    result = read("".join(rows))
    assert (result.codes, result.outlines()) == ([], read(neuron.report()).outlines())


def test_neuron_summaries_picked_out_by_hand_need_no_total(read):
    result = read(
        f"{neuron.LEVEL_1} - Summary\n4.800, 96.0%, 10, 0.480, Inference\n"
        f"{neuron.LEVEL_3} - Summary\n4.000, 100.0%, 10, 0.400, MDLA_5_0 - subgraph#0\n"
    )
    [root] = result.roots
    assert (result.codes, root.duration, root["npu.inference.count"]) == ([], 480_000, 10)
    assert root.one("MDLA_5_0 driver").duration == 400_000


@pytest.mark.parametrize(("step", "lengths"), [("Inference", [500_000]), ("MDLA - subgraph#0", [])])
def test_a_neuron_table_without_its_title_is_read_if_its_rows_show_the_level(read, step, lengths):
    table = neuron.summary("", [(step, 1000, 2)], 2)
    result = read(table[table.index("====Time") :])
    assert [root.duration for root in result.roots] == lengths
    assert result.codes == ([] if lengths else ["damaged"])


def test_a_neuron_row_whose_time_is_damaged_is_counted(read):
    table = neuron.summary(neuron.LEVEL_1, [("Set Input", 885, 2), ("Inference", 1000, 2)], 2)
    assert read(table.replace("0.885", "NaN")).codes == ["damaged"]


def test_rows_of_the_arm_nn_event_log_without_their_heading(read):
    log = armnn.event_log(
        ("EnqueueWorkload", 9000, 500, "Unknown"), ("RefAddWorkload_Execute", 9010, 100, "CpuRef")
    )
    result = read("".join(log.splitlines(True)[1:3]))
    assert (result.codes, result.outlines()) == ([], read(log).outlines())


def test_arm_nn_workloads_without_their_profile(read):
    events = [
        armnn.event(f"Neon{kind}Workload_Execute", [(start, 70)])
        for kind, start in (("Add", 100), ("Pad", 200))
    ]
    workloads = "".join(armnn.document(*events).splitlines(True)[2:-2])
    result = read(f"This is what I see:\n{workloads}Why is it so slow?\n")
    [root] = result.roots
    assert (result.codes, root["npu.inference.synthetic"]) == ([], True)
    assert [(op.name, op.duration) for op in root.children] == [("Add", 70_000), ("Pad", 70_000)]
    result = read(workloads[:-40])
    assert (result.codes, len(result.roots[0].children)) == (["cut-short"], 1)
