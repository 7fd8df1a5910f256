"""The daemon sends each capture of an archive once, however the archive arrives."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from nputrace._daemon.worker import job_read
from nputrace._input import archives
from tests.analysis.support import xcore_log
from tests.support.files import write_tree

pytestmark = pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])


def packed(tmp_path, kind, boards):
    for number, board in enumerate(boards, 1):
        if not (directory := tmp_path / "night" / board).exists():
            log = xcore_log(*[[("XC_conv2d_v2", 1000 * number)]] * 3)
            write_tree(directory, {"run.log": log, "run.nputrace.json": f'{{"board": "{board}"}}'})
    return Path(shutil.make_archive(tmp_path / "packed", kind, tmp_path / "night")).read_bytes()


def sent(receiver):
    return Counter((root.resource["host.name"], root.duration) for root in receiver.roots())


def test_a_touch_a_rename_and_packing_again_send_only_what_is_new(lab, receiver, tmp_path, kind):
    path = lab.write("night", packed(tmp_path, kind, "ab"), "wb")
    lab.pass_time()
    assert sent(receiver) == {("a", 10_000): 3, ("b", 20_000): 3}
    assert len({root["npu.capture.id"] for root in receiver.roots()}) == 2
    lab.write("night", path.read_bytes(), "wb")
    lab.pass_time()
    path.rename(lab.inbox / "monday")
    lab.restart()
    lab.pass_time()
    lab.write("monday", packed(tmp_path, kind, "abc"), "wb")
    lab.pass_time()
    assert sent(receiver) == {("a", 10_000): 3, ("b", 20_000): 3, ("c", 30_000): 3}
    assert len(list(lab.traces.iterdir())) == 3


def test_one_that_arrives_slowly_waits_until_it_is_whole(lab, receiver, tmp_path, kind):
    whole = packed(tmp_path, kind, "ab")
    end = len(whole.rstrip(b"\0"))
    for size in (40, end // 2, end - 10):
        lab.write("night", whole[:size], "wb")
        lab.pass_time()
    assert not receiver.roots()
    lab.write("night", whole, "wb")
    lab.pass_time()
    assert sent(receiver) == {("a", 10_000): 3, ("b", 20_000): 3}
    assert not lab.status()["failed"]


def test_each_member_that_cannot_be_unpacked_has_failed(lab, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(archives, "MAX_PATH_DEPTH", 1)
    lab.write("night", packed(tmp_path, kind, "a"), "wb")
    lab.pass_time()
    assert ["was left out" in entry["cause"] for entry in lab.status()["failed"]] == [True] * 2


def test_one_that_went_out_as_a_single_log_is_not_sent_again(
    lab, receiver, tmp_path, kind, monkeypatch
):
    """Release 0.1.0 read a tar in that way, and found nothing in a compressed zip."""
    whole = packed(tmp_path, kind, "ab")
    with monkeypatch.context() as patch:
        patch.setattr(job_read, "is_archive", lambda source: False)
        patch.setattr("nputrace._pipeline.captures.is_archive", lambda source: False)
        lab.write("night", whole, "wb")
        lab.pass_time()
    assert len(receiver.roots()) == (0 if kind == "zip" else 6)
    lab.restart()
    lab.write("night", whole, "wb")
    lab.pass_time()
    assert len(receiver.roots()) == 6
