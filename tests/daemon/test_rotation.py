"""Logs that are rotated, replaced or left unfinished. An xcore log has no timestamps to go by."""

import gzip
import shutil

import pytest

from nputrace._config.roots import Root
from nputrace._daemon.worker import stream_matching
from tests.support import neuron, trinity, xcore
from tests.support.armnn import simple_profile


def runs(*ticks):
    return "".join(xcore.block([(0, "ADD", 1), (1, "MUL", n - 1)]) for n in ticks)


def ticks(receiver):
    return [root.duration // 10 for root in receiver.inferences()]


def shift(log, ending):
    for number in (2, 1):
        if (old := log.with_name(f"run.log.{number}{ending}")).exists():
            old.rename(log.with_name(f"run.log.{number + 1}{ending}"))


def by_rename(log):
    shift(log, "")
    log.rename(log.with_name("run.log.1"))


def by_copy_and_truncate(log):
    shift(log, "")
    shutil.copy(log, log.with_name("run.log.1"))
    log.write_text("")


def by_overwriting_one_copy(log):
    shutil.copy(log, log.with_name("run.log.old"))
    log.write_text("")


def by_compressing(log):
    shift(log, ".gz")
    log.with_name("run.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_text("")


@pytest.mark.parametrize("while_stopped", [False, True])
@pytest.mark.parametrize(
    "rotate", [by_rename, by_copy_and_truncate, by_overwriting_one_copy, by_compressing]
)
def test_rotation_loses_and_doubles_nothing(lab, receiver, rotate, while_stopped):
    expected = []
    for turn in range(4):
        # Each log begins like the last, and its end is written just before it is rotated.
        lab.write("run.log", runs(5), "a")
        lab.pass_time(4)
        lab.write("run.log", runs(10 + turn), "a")
        lab.pass_time(4)
        rotate(lab.write("run.log", runs(20 + turn), "a"))
        expected += [5, 10 + turn, 20 + turn]
        if while_stopped:
            lab.restart()
    lab.pass_time()
    assert ticks(receiver) == expected
    assert len(list(lab.traces.iterdir())) == 4


def test_a_copy_that_is_compressed_later_or_kept_as_a_backup(lab, receiver):
    log = lab.write("run.log", runs(5, 6))
    lab.pass_time()
    lab.write("run.log", runs(7), "a")
    lab.pass_time()
    lab.write("run.log-20261225", runs(5, 6))
    log.with_name("run.log.gz").write_bytes(gzip.compress(log.read_bytes()))
    lab.write("run.log", runs(8), "a")
    lab.pass_time()
    assert ticks(receiver) == [5, 6, 7, 8]


def test_a_second_run_that_begins_like_the_first_is_a_new_capture(lab, receiver):
    for text in (runs(5, 6, 7), runs(5, 6, 9), runs(5)):
        lab.write("run.log", text)
        lab.pass_time()
    assert ticks(receiver) == [5, 6, 7, 5, 6, 9]  # the last may be a copy that has stalled
    assert "stalled" in lab.status()["unfinished"][0]["cause"]
    lab.pass_time(4500, tick=500)
    assert ticks(receiver) == [5, 6, 7, 5, 6, 9, 5]


@pytest.mark.parametrize("name", ["run.log", ".run.log.x1", "run.log.part"])
def test_a_longer_copy_of_a_log_that_arrives_slowly(lab, receiver, name):
    lab.write("run.log", runs(5, 6))
    lab.pass_time()
    for text in ("", runs(5), runs(5, 6)[:-90], runs(5, 6, 7)):
        path = lab.write(name, text)
        lab.pass_time(4)
    path.rename(lab.inbox / "run.log")
    lab.pass_time()
    assert ticks(receiver) == [5, 6, 7]


def test_a_ring_buffer_that_is_saved_again(lab, receiver):
    reports = [neuron.report((700 + n,), neuron.START_US + n * 10**7) for n in range(4)]
    for first in range(3):
        lab.write("logcat.txt", "".join(reports[first : first + 2]))
        lab.pass_time()
    assert [root.duration // 1000 for root in receiver.inferences()] == [700, 701, 702, 703]


def test_moves_that_change_the_inode_or_take_a_while(lab, receiver, tmp_path):
    first = lab.write("a/run.log", runs(5))
    lab.pass_time()
    second = shutil.copy2(first, lab.inbox / "b.log")
    first.unlink()
    lab.pass_time()
    second.rename(tmp_path / "outside")
    lab.pass_time()
    (tmp_path / "outside").rename(lab.inbox / "c.log")
    lab.pass_time()
    assert ticks(receiver) == [5]


def test_an_inference_waits_for_its_end_through_any_pause(lab, receiver, caplog):
    text = runs(5, 6)
    cut = text.rindex("node 1")
    path = lab.write("run.log", text[:cut])
    lab.pass_time(3000, tick=100)
    [waiting] = lab.status()["unfinished"]
    assert (ticks(receiver), waiting["path"], waiting["line"]) == ([5], str(path), 10)
    lab.write("run.log", text[cut:], "a")
    lab.pass_time()
    assert (ticks(receiver), lab.status()["unfinished"]) == ([5, 6], [])
    assert "warning" not in caplog.text


def test_one_that_never_ends_goes_out_after_an_hour_and_is_revised_if_it_does(lab, receiver):
    text = runs(6)
    lab.write("run.log", text[: (cut := text.index("node 1"))])
    for _ in range(3):
        lab.pass_time(1100, tick=100)
        lab.write("run.log", "wlan0: scanning\n" + simple_profile(1), "a")
        lab.restart()
    assert ticks(receiver) == [50_000]
    lab.pass_time(500, tick=100)
    lab.write("run.log", text[cut:], "a")
    lab.pass_time()
    _, unfinished, whole = receiver.inferences()
    assert (bool(unfinished.error), whole.duration, whole["npu.revision"]) == (True, 60, 1)


def test_a_dead_inference_does_not_hold_up_those_after_it(lab, receiver):
    lab.write("run.log", runs(6).partition("node 1")[0] + runs(7))
    lab.pass_time(4)
    assert [bool(root.error) for root in receiver.inferences()] == [True, False]


def test_include_and_exclude(lab, receiver):
    lab.restart(root=Root(lab.inbox, include=("*.log", "/board2/"), exclude=("old/", "*.bak.log")))
    names = ["a.log", "b.txt", "x/old/c.log", "x/d.bak.log", "board2/e.txt", "x/board2/f.txt"]
    for name in names:
        lab.write(name, runs(5))
    lab.pass_time()
    assert [root["file.name"] for root in receiver.roots()] == ["a.log", "e.txt"]


def test_a_link_cannot_make_it_read_outside_the_tree(lab, receiver, tmp_path):
    (tmp_path / "net.tvn").write_bytes(trinity.tvn())
    (tmp_path / "run.log").write_text(runs(5))
    for name in ("net.tvn", "run.log", ""):
        (lab.inbox / (name or "up")).symlink_to(tmp_path / name)
    lab.write("a.json", trinity.dump(model="../net.tvn"))
    lab.pass_time()
    assert [(root["npu.format"], root.tier) for root in receiver.roots()] == [
        ("trinity", "inference")
    ]


def like_gzip(source, target, transform):
    """As gzip and gunzip do, keep the file's time and remove the original."""
    target.write_bytes(transform(source.read_bytes()))
    shutil.copystat(source, target)
    source.unlink()


@pytest.mark.parametrize("rotate", [by_copy_and_truncate, by_compressing])
def test_a_log_that_has_moved_is_rotated_under_its_new_name(lab, receiver, rotate):
    old = lab.write("incoming/first.log", runs(10, 20))
    lab.pass_time(15, tick=3)
    log = old.rename(lab.inbox / "run.log")
    lab.pass_time(15, tick=3)
    rotate(log)
    lab.pass_time(15, tick=3)
    assert ticks(receiver) == [10, 20]
    lab.write("run.log", runs(10, 20))
    lab.pass_time(15, tick=3)
    assert ticks(receiver) == [10, 20, 10, 20]


def test_compressing_a_log_and_undoing_that_sends_nothing(lab, receiver):
    log, packed = lab.write("run.log", runs(10, 20)), lab.inbox / "run.log.gz"
    for step in [(log, packed, gzip.compress), (packed, log, gzip.decompress)] * 2:
        lab.pass_time(15, tick=3)
        like_gzip(*step)
    lab.pass_time(15, tick=3)
    assert ticks(receiver) == [10, 20]


def test_an_equal_run_that_reuses_the_inode_of_a_compressed_log_is_new(lab, receiver, monkeypatch):
    log = lab.write("run.log", runs(10, 20))
    lab.pass_time(15, tick=3)
    by_compressing(log)
    lab.write("run.log", runs(10, 20))
    monkeypatch.setattr(stream_matching, "birth_time_ns", lambda path: log.stat().st_ctime_ns)
    lab.pass_time(15, tick=3)
    assert ticks(receiver) == [10, 20, 10, 20]


def test_compressing_a_delivered_tar_file_sends_nothing(lab, receiver, tmp_path):
    (night := tmp_path / "night").mkdir()
    (night / "run.log").write_text(runs(10, 20))
    shutil.make_archive(lab.inbox / "night", "tar", night)
    lab.pass_time(15, tick=3)
    like_gzip(lab.inbox / "night.tar", lab.inbox / "night.tar.gz", gzip.compress)
    lab.pass_time(15, tick=3)
    assert ticks(receiver) == [10, 20]
