"""Captures that are several files, and records that are finished later."""

from tests.formats.test_ethosn import profile
from tests.support import ascend, ethosn, trinity, xcore
from tests.support.ascend import OUTPUT, PROF


def test_a_raw_directory_is_watched_until_it_is_exported(lab, receiver, caplog):
    lab.write(f"{PROF}/device_0/data/hwts.data.0.slice_0", "raw")
    lab.pass_time()
    assert caplog.text.count("msprof --export=on") == 1
    lab.write(f"{OUTPUT}/op_summary_20260102000002.csv", ascend.op_summary(Device_id=0))
    lab.pass_time(6)
    lab.write(f"{OUTPUT}/step_trace_20260102000002.csv", ascend.step_trace())
    lab.pass_time()
    lab.write(f"{OUTPUT}/README.txt", "later")
    lab.restart()
    lab.pass_time()
    (lab.inbox / PROF).rename(lab.inbox / f"{PROF}_baseline")
    lab.pass_time()
    assert [root.duration for root in receiver.roots()] == [210_000] * 2
    assert len(list(lab.traces.iterdir())) == 1


def test_a_dump_that_is_rewritten_after_each_inference(lab, receiver):
    events = []
    for start in (0, 1000, 2000):
        text = ethosn.dump(events := events + ethosn.shifted(ethosn.STRIPES, start))
        for part in (text[:-400], text):
            lab.write("profiling.json", part)
            lab.pass_time(3)
    lab.pass_time()
    assert [len(list(root.walk())) for root in receiver.roots()] == [10] * 3


def nested(receiver):
    return [(r["npu.format"], bool(r.named("Ethos-N inference"))) for r in receiver.roots()]


def test_a_pair_that_arrives_together_goes_out_once(lab, receiver):
    lab.write("a.json", ethosn.dump())
    lab.write("b.json", profile())
    lab.pass_time()
    lab.restart()
    lab.pass_time()
    assert nested(receiver) == [("armnn", True)]


def test_a_late_capture_revises_its_profile(lab, receiver):
    for name, text in (("b.json", profile()), ("a.json", ethosn.dump())):
        lab.write(name, text)
        lab.pass_time()
    assert nested(receiver) == [("armnn", False), ("armnn", True)]
    assert receiver.roots()[1]["npu.revision"] == 1


def two_inferences():
    return ethosn.dump([*ethosn.STRIPES, *ethosn.shifted(ethosn.STRIPES, 2000)])


def kept(lab):
    """The captures in the trace directory, and those in the history."""
    files = sorted(path.name.partition(".")[0] for path in lab.traces.iterdir())
    return files, sorted(
        capture.title.partition(".")[0] for capture in lab.state.history.captures()
    )


def test_a_late_profile_replaces_the_capture_that_it_nests(lab, receiver):
    for name, text in (("a.json", two_inferences()), ("b.json", profile(2))):
        lab.write(name, text)
        lab.pass_time()
    for name, text in (("a.json", two_inferences()), ("b.json", profile(2))):
        assert kept(lab) == (["b"], ["b"])
        lab.write(name, text)
        lab.restart()
        lab.pass_time()
    assert nested(receiver) == [("ethosn", False)] * 2 + [("armnn", True)] * 2
    *alone, first, revision = receiver.roots()
    assert (first.links, revision["npu.revision"]) == ([], 1)
    assert sorted(revision.links) == sorted((root.trace_id, root.span_id) for root in alone)
    assert kept(lab) == (["b"], ["b"])
    assert [destination["queued"] for destination in lab.status()["destinations"]] == [0, 0]


def test_a_capture_that_outgrows_its_profile_stands_alone_again(lab, receiver):
    for name, text in (
        ("a.json", ethosn.dump()),
        ("b.json", profile()),
        ("a.json", two_inferences()),
    ):
        lab.write(name, text)
        lab.pass_time()
    assert nested(receiver)[2:4] == [("ethosn", False)] * 2
    assert kept(lab) == (["a", "b"], ["a", "b"])
    [trace] = lab.traces.glob("a.*")
    assert trace.read_text().count('"cat":"inference"') == 2


def test_equal_inferences_of_a_growing_log_are_all_sent(lab, receiver):
    text = xcore.log("0.2.0") + trinity.kernel_log() * 2
    for start in range(0, len(text), 250):
        lab.write("console.log", text[start : start + 250], "a")
        lab.pass_time(3)
    lab.pass_time()
    assert [root.duration for root in receiver.inferences()] == [830_000] * 2 + [1500] * 2
