"""A binary capture's companion may come before it, after it, or in the same archive."""

import gzip
import io
import tarfile
import zipfile

import pytest

from nputrace._config import Settings
from nputrace._config.roots import Root
from tests.daemon.test_arrival import assert_as_converted, standing
from tests.support import chrome, executorch, xplane

TWIN = gzip.compress(chrome.trace(*chrome.step(1, 5000)).encode())
PAIRS = {
    "ETRecord": {
        "run.etdp": executorch.one_call(),
        "etrecord.bin": executorch.etrecord(forward={0: "AcmeBackend"}),
    },
    "JSON twin": {"box.xplane.pb": xplane.cpu_run(), "box.trace.json.gz": TWIN},
}


def assert_read_together(lab, receiver, pair):
    assert_as_converted(lab, receiver)
    [root] = standing(receiver.roots())
    assert root.named("AcmeBackend") if pair == "ETRecord" else root["npu.format"] == "chrome"
    assert lab.status()["failed"] == lab.status()["unrecognised"] == []


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("pause_s", [1, 600])
def test_they_may_come_in_pieces_and_in_any_order(lab, receiver, pair, order, pause_s):
    for name, data in order(PAIRS[pair].items()):
        for piece in (data[:100], data[100:]):
            lab.write(name, piece, "ab")
            lab.pass_time(pause_s, tick=pause_s / 3)
    assert_read_together(lab, receiver, pair)
    assert pause_s > 1 or len(receiver.roots()) == 1


@pytest.mark.parametrize("pair", PAIRS)
def test_they_may_come_in_an_archive(lab, receiver, pair):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, data in PAIRS[pair].items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    lab.write("night.tgz", content.getvalue(), "wb")
    lab.pass_time(30, tick=3)
    assert_read_together(lab, receiver, pair)


def test_other_readers_find_an_archives_other_members_and_send_nothing_twice(lab, receiver):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("run.etdp", executorch.one_call())
        archive.writestr("box.xplane.pb", xplane.cpu_run())
    lab.write("night.zip", content.getvalue(), "wb")
    sent = []
    for settings in (Settings(format="xplane"), Settings(), Settings(), Settings(model="other")):
        lab.restart(root=Root(lab.inbox, settings))
        lab.pass_time(30, tick=3)
        sent.append([root["npu.format"] for root in receiver.roots()])
    assert sent == [["xplane"] * 2, *[["xplane", "xplane", "executorch"]] * 3]
