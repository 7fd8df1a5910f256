"""Each inference goes out once, however its file arrives."""

import json
import os

from tests.formats.neuron.test_flows import TWO_CORES, info
from tests.support import neuron
from tests.support.armnn import simple_profile

LATER = neuron.START_US + 10**7


def lengths(receiver):
    return [root.duration // 1000 for root in receiver.inferences()]


def slice_counts(lab):
    documents = [json.loads(path.read_text()) for path in lab.traces.iterdir()]
    return sorted(sum(event["ph"] == "X" for event in d["traceEvents"]) for d in documents)


def test_old_and_new_files_reach_both_destinations_with_one_line_each(lab, receiver, caplog):
    lab.write("before.json", simple_profile(1))
    lab.pass_time()
    lab.write("a/b/after.log", neuron.report())
    lab.pass_time()
    assert (lengths(receiver), slice_counts(lab)) == ([500, 2000, 1600], [3, 25])
    _, line = caplog.messages
    root, [file] = receiver.inferences()[1], lab.traces.glob("a_b_after.log.*")
    assert line.startswith(f"a/b/after.log: neuron, 2 inferences, 25 spans; sent to {file} ")
    assert f"npu.capture.id={root['npu.capture.id']}" in line
    assert root.trace_id in line


def test_what_has_an_end_marker_waits_one_settle_time_and_the_rest_five(lab, receiver):
    lab.pass_time(1)
    lab.write("a.json", simple_profile(1))
    lab.write("b.log", neuron.report())
    for seconds, expected in ((1.5, 0), (1, 1), (7, 1), (1.5, 3)):
        lab.pass_time(seconds)
        assert len(lengths(receiver)) == expected


def test_a_slow_write_is_not_cut_short(lab, receiver, caplog):
    text = neuron.report() + simple_profile(1)
    for start in range(0, len(text), 900):
        lab.write("slow.log", text[start : start + 900], "a")
        lab.pass_time(3)
    lab.pass_time()
    assert sorted(lengths(receiver)) == [500, 1600, 2000]
    assert {record.levelname for record in caplog.records} == {"INFO"}


def test_a_growing_log_is_one_capture(lab, receiver):
    for text in (neuron.report((2000,)), neuron.report((1500,), LATER)):
        lab.write("run.log", text, "a")
        lab.pass_time()
        lab.restart()
    first, second = receiver.inferences()
    assert first["npu.capture.id"] == second["npu.capture.id"]
    assert (second["npu.inference.index"], slice_counts(lab)) == (1, [28])


def test_a_log_that_never_rests_still_gives_its_last_report(lab, receiver):
    lab.write("logcat.txt", neuron.report())
    for _ in range(25):
        lab.write("logcat.txt", "wlan0: scanning\n", "a")
        lab.pass_time(1)
    assert lengths(receiver) == [2000, 1600]


def test_once_leaves_a_log_that_never_rests_for_a_later_run(lab, receiver, caplog, monkeypatch):
    def write_meanwhile(seconds):
        lab.now += 1
        assert lab.now < 100, "it never gave up"
        lab.write("run.log", "wlan0: scanning\n", "a")

    lab.write("run.log", simple_profile(1) + simple_profile(2)[:500])
    monkeypatch.setattr(lab.daemon, "_wait", write_meanwhile)
    assert lab.daemon.run_once()
    assert lengths(receiver) == [500]
    assert caplog.text.count("run.log: still being written") == 1


def test_a_dump_that_is_rewritten_with_earlier_inferences(lab, receiver):
    for count in (1, 3, 4):
        lab.write("profile.json", "")
        lab.pass_time(3)
        lab.write("profile.json", simple_profile(count))
        lab.pass_time(3)
    roots = receiver.inferences()
    assert lengths(receiver) == [500, 501, 502, 503]
    assert sorted(roots, key=lambda root: root.start) == roots
    assert slice_counts(lab) == [12]


def test_touching_renaming_and_restarting_send_nothing_again(lab, receiver):
    path = lab.write("run.log", neuron.untimed_report())
    lab.pass_time()
    os.utime(path)
    lab.pass_time()
    lab.restart()
    path.rename(path.with_suffix(".log.1"))
    lab.write("run.log", neuron.untimed_report((700,)))
    lab.pass_time()
    assert lengths(receiver) == [2000, 1600, 700]


def test_new_content_at_an_old_path_and_equal_content_elsewhere_are_new_captures(lab, receiver):
    for name, length in (("a.log", 700), ("a.log", 800), ("a.log", 700), ("b.log", 700)):
        lab.write(name, neuron.untimed_report((length,)))
        lab.pass_time()
    assert lengths(receiver) == [700, 800, 700, 700]
    assert len({root["npu.capture.id"] for root in receiver.roots()}) == 4


def test_an_inference_that_later_data_alters_goes_out_as_a_linked_revision(lab, receiver):
    text = neuron.report((2000,))
    cut = text.rindex(neuron.RULE, 0, text.index(neuron.LEVEL_2))
    for part in (text[:cut], text[cut:]):
        lab.write("run.log", part, "a")
        lab.pass_time()
    first, second = receiver.inferences()
    assert (len(first.children), len(second.children), second["npu.revision"]) == (0, 4, 1)
    assert second.links == [(first.trace_id, first.span_id)]


def test_a_companion_that_arrives_a_little_later_is_used(lab, receiver, caplog):
    lab.write("execution_result.json", TWO_CORES)
    lab.pass_time(5)
    lab.write("dla_info.json", info())
    lab.pass_time()
    assert receiver.roots()[0].named("flow")[0]["npu.neuron.op_indices"] == [0]
    assert "dla_info" not in caplog.text


def test_bad_files_are_named_once_and_stop_nothing(lab, receiver, caplog):
    lab.write("cut.json", simple_profile(1)[:500])
    lab.write("notes.txt", "hello")
    os.mkfifo(lab.inbox / "pipe")
    (lab.inbox / "loop").symlink_to(lab.inbox)
    lab.write(".z.json.rsync", simple_profile(2))
    lab.write(os.fsdecode(b"z\xff.json"), simple_profile(1))
    lab.pass_time(60)
    assert lengths(receiver) == [500]
    good, cut, notes = caplog.messages
    assert good.startswith("z\ufffd.json: armnn")
    assert cut.startswith("cut.json:")
    assert cut.endswith("[cut-short]")
    assert notes.startswith("notes.txt: skipped")


def test_an_empty_listing_erases_no_history(lab, receiver):
    lab.write("a.json", simple_profile(1))
    lab.pass_time()
    away = lab.inbox.rename(lab.inbox.with_name("away"))
    lab.pass_time()
    away.rename(lab.inbox)
    lab.pass_time()
    assert lengths(receiver) == [500]
