"""New input replaces what it proves incomplete or false. Nothing else does."""

import io
import json
import os
import tarfile
import time
from dataclasses import replace

import pytest

from nputrace._daemon.birth_time import birth_time_ns
from nputrace._formats import registry
from nputrace._model.records import shared_op
from tests.daemon.test_arrival import assert_as_converted, converted, slices_on_disk, standing
from tests.daemon.test_rotation import runs, ticks
from tests.formats.neuron.test_flows import TWO_CORES, info
from tests.support import ascend, neuron, trinity, xcore
from tests.support.armnn import simple_profile
from tests.support.ascend import OUTPUT, TORCH
from tests.support.samples import SAMPLES

LENGTHS = (2000, 1600, 1700)
SUMMARY = neuron.summary(neuron.LEVEL_1, [("Inference", sum(LENGTHS), 3)], 3)
HISTORY = neuron.untimed_report(LENGTHS).removeprefix(SUMMARY)


def arrive(lab, *pieces, name="run.log"):
    for piece in pieces:
        lab.write(name, piece, "a")
        lab.pass_time(15, tick=3)


def revisions(receiver):
    return [root.attributes.get("npu.revision") for root in receiver.inferences()]


def test_an_averaged_trace_becomes_listed_ones(lab, receiver):
    arrive(lab, SUMMARY, HISTORY)
    averaged, first, *_ = receiver.inferences()
    assert (averaged["npu.timing"], revisions(receiver)) == ("averaged", [None, 1, None, None])
    assert first.links == [(averaged.trace_id, averaged.span_id)]
    assert_as_converted(lab, receiver)


def test_the_figures_count_each_inference_once(lab, receiver):
    measured = []
    lab.daemon.health.record = measured.extend
    timed = neuron.report((900,))
    cut = timed.rindex(neuron.RULE, 0, timed.index(neuron.LEVEL_2))
    arrive(lab, SUMMARY, HISTORY, timed[:cut], timed[cut:])
    assert revisions(receiver) == [None, 1, None, None, None, 1]
    listed = [ns for run in measured if run.kind == "listed" for ns in run.all_latencies_ns]
    assert listed == [1000 * length for length in (*LENGTHS, 900)]
    [capture] = lab.state.history.captures()
    assert capture.inferences == 4


def test_a_table_without_its_total_waits(lab, receiver):
    cut = SUMMARY.rindex("\n", 0, SUMMARY.rindex("Total")) + 1
    arrive(lab, SUMMARY[:cut])
    lab.pass_time(3000, tick=500)
    assert "stops before its end" in lab.status()["unfinished"][0]["cause"]
    arrive(lab, SUMMARY[cut:] + HISTORY)
    assert revisions(receiver) == [None] * 3


def test_a_directory_waits_while_one_of_its_files_is_cut_short(lab, receiver):
    timeline = ascend.timeline()
    lab.write(f"{TORCH}/kernel_details.csv", ascend.kernel_details())
    arrive(lab, timeline[: len(timeline) // 2], name=f"{TORCH}/trace_view.json")
    lab.pass_time(3000, tick=500)
    assert (len(lab.status()["unfinished"]), receiver.roots()) == (1, [])
    arrive(lab, timeline[len(timeline) // 2 :], name=f"{TORCH}/trace_view.json")
    assert revisions(receiver) == [None] * 2


def test_tables_that_follow_a_timeline_add_their_attributes(lab, receiver):
    for name, content in SAMPLES["ascend"]().items():
        arrive(lab, content, name=name)
    for root in standing(receiver.roots()):
        assert root["npu.revision"]
        assert any("npu.ascend.mac_ratio" in span.attributes for span in root.walk())
    assert_as_converted(lab, receiver)


def test_removing_files_of_a_directory_sends_nothing(lab, receiver):
    paths = [lab.write(name, content) for name, content in SAMPLES["ascend"]().items()]
    for path in reversed(paths):
        lab.pass_time(15, tick=3)
        path.unlink()
    assert revisions(receiver) == [None] * 2


def test_a_removed_run_among_loose_tables_is_not_false(lab, receiver):
    def table(day):
        text = ascend.op_summary(base=ascend.EPOCH + day * 86_400 * 10**9)
        return lab.write(f"tables/op_summary_2026010{day}000000.csv", text)

    first = table(1)
    for change in (lambda: table(2), lambda: (first.unlink(), table(3)), lambda: table(4), list):
        lab.pass_time(15, tick=3)
        change()
    assert revisions(receiver) == [None] * len(receiver.inferences())
    assert len({root.start // (86_400 * 10**9) for root in receiver.inferences()}) == 4


def test_a_companion_that_arrives_late_revises(lab, receiver):
    arrive(lab, TWO_CORES, name="execution_result.json")
    arrive(lab, info(), name="dla_info.json")
    assert set(revisions(receiver)) == {None, 1}
    assert_as_converted(lab, receiver)


@pytest.mark.parametrize("name", ["a.json", "z.json"])
def test_so_does_one_that_comes_with_another_copy_of_its_capture(lab, receiver, name):
    arrive(lab, TWO_CORES, name=name)
    lab.write(name, TWO_CORES)
    arrive(lab, info(), name="dla_info.json")
    assert set(revisions(receiver)) == {None, 1}
    assert_as_converted(lab, receiver)


@pytest.fixture
def upgrade_readers(monkeypatch):
    """Afterwards every record has another format, key, name and length."""

    def read(*arguments, **options):
        for record in original(*arguments, **options):
            op = shared_op("corrected", record.root.op.tier, record.root.op.timing)
            record.root = replace(record.root, op=op, duration_ns=10**7)
            record.format, record.key = f"new-{record.format}", f"new-{record.key}"
            yield record

    original = registry.read
    return lambda: monkeypatch.setattr(registry, "read", read)


@pytest.mark.parametrize("name", ["neuron", "xcore", "rknn", "qnn", "armnn events", "ascend table"])
def test_a_newer_reader_sends_nothing_for_bytes_that_were_read(
    lab, receiver, upgrade_readers, name
):
    [(path, before)], [after] = SAMPLES[name](2).items(), SAMPLES[name](3).values()
    arrive(lab, before, name=path)
    upgrade_readers()
    lab.state._db.execute("UPDATE files SET cursor = NULL")
    arrive(lab, "", name=path)
    assert revisions(receiver) == [None] * 2
    lab.state._db.execute("UPDATE files SET cursor = NULL")
    arrive(lab, after.removeprefix(before), "", name=path)
    assert revisions(receiver) == [None] * 3


def test_other_settings_revise_nothing_in_a_rewritten_dump(lab, receiver):
    [(path, before)], [after] = (SAMPLES["ethosn 2020"](n).items() for n in (2, 3))
    arrive(lab, before, name=path)
    lab.write(f"{path}.nputrace.json", json.dumps({"clock_mhz": 50}))
    lab.write(*after)
    lab.pass_time(15, tick=3)
    assert revisions(receiver) == [None] * 3


@pytest.mark.parametrize("content", [runs(5), simple_profile(1)], ids=["untimed", "timed"])
def test_equal_runs_under_numbered_names_are_no_copies(lab, receiver, content):
    for name in ("run-2026-12-24", "run-2026-12-25", "board-10.0.0.11", "board-10.0.0.12"):
        arrive(lab, content, name=name)
    (lab.inbox / "run-2026-12-24").unlink()
    arrive(lab, content, name="run-2026-12-26")
    assert revisions(receiver) == [None] * 5


def test_equal_runs_of_a_log_that_was_rotated_unseen(lab, receiver):
    for name in ("run.log.2", "run.log.1", "run.log"):
        lab.write(name, runs(5))
    lab.pass_time()
    assert ticks(receiver) == [5] * 3


@pytest.mark.parametrize("born_ns", [lambda: time.time_ns() + 10**9, lambda: None])
def test_a_reused_inode_proves_nothing(lab, receiver, monkeypatch, born_ns):
    monkeypatch.setattr("nputrace._daemon.scanner.birth_time_ns", lambda _: born_ns())
    arrive(lab, runs(5), name="a.log")
    lab.write("a.log", runs(5), "a").rename(lab.inbox / "b.log")
    lab.pass_time()
    assert ticks(receiver) == [5] * 3


def test_a_log_that_grows_as_it_is_renamed_is_known_by_its_birth(lab, receiver):
    arrive(lab, runs(5), name="a.log")
    path = lab.write("a.log", runs(6), "a").rename(lab.inbox / "b.log")
    lab.pass_time()
    assert ticks(receiver) == ([5, 6] if birth_time_ns(str(path)) else [5, 5, 6])


@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize("ahead_s", [600, 3e8, 1.2e10])
def test_a_file_from_the_future_does_not_misdate_the_next(lab, receiver, mode, ahead_s):
    os.utime(lab.write("run.log", runs(5)), (time.time() + ahead_s,) * 2)
    lab.pass_time()
    path = lab.write("run.log", runs(6), mode)
    lab.pass_time()
    assert (ticks(receiver), receiver.inferences()[1].end) == ([5, 6], path.stat().st_mtime_ns)


def tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(text), 1_790_000_000
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def test_an_archive_gives_each_capture_once(lab, receiver):
    files = {"a/run.log": runs(5), "b/run.log": runs(5), **SAMPLES["ascend"]()}
    whole, later = tar(files), tar({**files, "a/run.log": runs(5, 6), "c.log": runs(7)})
    for content in (whole[:3000], whole, whole[:1500], whole, later):
        path = lab.write("night.tar", content, "wb")
        lab.pass_time(900, tick=300)
    assert_as_converted(lab, receiver)
    os.utime(path := path.rename(path.with_name("kept.tar")))
    lab.pass_time(3 * 86_400, tick=86_400)
    os.utime(path)
    lab.pass_time()
    assert sorted(ticks(receiver)) == [5, 5, 6, 7, 21_000, 21_000]
    assert (len(list(lab.traces.iterdir())), lab.status()["failed"]) == (4, [])


def test_an_archive_that_was_exported_as_one_log_is_not_sent_again(lab, receiver, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("nputrace._daemon.worker.job_read.is_archive", lambda _: False)
        earlier_release.setattr("nputrace._pipeline.captures.is_archive", lambda _: False)
        path = lab.write("night.tar", tar({"a.log": "\n" + runs(5), "b.log": "\n" + runs(6)}), "wb")
        lab.pass_time()
    os.utime(path)
    lab.pass_time()
    assert ticks(receiver) == [5, 6]
    lab.write("night.tar", tar({"a.log": "\n" + runs(5), "c.log": runs(7)}), "wb")
    lab.pass_time()
    assert ticks(receiver) == [5, 6, 7]


def test_a_file_that_was_exported_alone_is_not_sent_again_in_its_directory(
    lab, receiver, monkeypatch
):
    with monkeypatch.context() as earlier_release:
        alone = registry.FORMATS["ascend"]._replace(folders=None)
        earlier_release.setitem(registry.FORMATS, "ascend", alone)
        arrive(lab, ascend.op_summary(), name=f"{OUTPUT}/op_summary_20260102000002.csv")
    lab.state._db.execute("UPDATE streams SET sketch = NULL")
    lab.restart()
    lab.pass_time()
    assert (revisions(receiver), lab.status()["exported_files"]) == ([None], 1)


def test_a_trace_that_proves_false_is_replaced_although_nothing_is_new(lab, receiver, monkeypatch):
    def read(source, *arguments, **options):
        is_retracted = b"retracted" in source.stored(0, source.size)
        return (r for r in original(source, *arguments, **options) if r.index or not is_retracted)

    original = registry.read
    monkeypatch.setattr(registry, "read", read)
    arrive(lab, runs(5, 6))
    lab.state._db.execute("UPDATE files SET cursor = NULL")
    arrive(lab, "retracted\n")
    assert [root.duration // 10 for root in standing(receiver.roots())] == [6]
    assert len(slices_on_disk(lab)) == 3


@pytest.mark.parametrize("seconds", [-1e9, 0, 1.5e10])
def test_no_date_of_a_file_stops_the_daemon(lab, receiver, seconds):
    os.utime(lab.write("run.log", runs(5)), (seconds, seconds))
    lab.restart()
    lab.pass_time()
    assert (ticks(receiver), lab.status()["failed"]) == ([5], [])


def test_a_damaged_capture_in_an_archive_is_listed(lab, receiver):
    lab.write("night.tar", tar({"a.json": simple_profile(1)[:500], "b.log": runs(5)}), "wb")
    lab.pass_time()
    [failure] = lab.status()["failed"]
    assert (ticks(receiver), failure["path"]) == ([5], f"{lab.inbox}/night.tar/a.json")


def test_a_kill_in_the_middle_of_an_append_is_repaired(lab, receiver):
    arrive(lab, runs(5))
    [path] = lab.traces.iterdir()
    before = path.read_bytes()
    sent = []
    directory, send = lab.destinations[0], lab.destinations[0].send
    directory.send = lambda *arguments: sent.append(arguments) or send(*arguments)
    arrive(lab, xcore.block() * 2)
    after = path.read_bytes()
    for size in [
        *range(before.rindex(b"\n],"), len(after), 397),
        *range(len(after) - 60, len(after), 7),
    ]:
        path.write_bytes(after[:size])
        if size % 2:
            lab.restart()
            assert len(json.loads(path.read_bytes())["traceEvents"]) >= 6
        send(*sent[0])
        assert (list(lab.traces.iterdir()), path.read_bytes()) == ([path], after)


def test_a_model_that_is_half_copied_when_its_dump_is_read(lab, receiver):
    model = trinity.tvn()
    lab.write("net.tvn", model[:100], "wb")
    arrive(lab, trinity.dump(model="net.tvn"), name="run.trinity.json")
    lab.write("net.tvn", model, "wb")
    assert_as_converted(lab, receiver)
    assert 1 in revisions(receiver)


def test_a_directory_that_gains_a_file_as_it_is_renamed(lab, receiver, tmp_path):
    if birth_time_ns(str(tmp_path)) is None:
        pytest.skip("this file system keeps no birth times")
    files = SAMPLES["ascend"]()
    late = next(name for name in files if "op_summary" in name)
    # The late file must get the lowest inode, which is what stands for the directory.
    for number in range(len(files)):
        (tmp_path / f"spare{number}").touch()
    lowest, *spares = sorted(tmp_path.glob("spare*"), key=lambda path: path.stat().st_ino)

    def put(spare, path, content):
        (lab.inbox / path).parent.mkdir(parents=True, exist_ok=True)
        spare.rename(lab.inbox / path)
        lab.write(path, content)

    content = files.pop(late)
    for spare, name in zip(spares, files, strict=True):
        put(spare, f"old/{name}", files[name])
    lab.pass_time(15, tick=3)
    (lab.inbox / "old").rename(lab.inbox / "new")
    put(lowest, f"new/{late}", content)
    lab.pass_time(15, tick=3)
    assert len(standing(receiver.roots())) == len(converted(lab.inbox)) > 0
