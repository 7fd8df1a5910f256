"""A full disk, a read that hangs and a slow client each delay only themselves."""

import errno
import io
import random
import shutil
import socket
import sqlite3
import tarfile
import tempfile
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
import urllib3

from nputrace._daemon.pool import Pool
from nputrace._daemon.worker import main
from nputrace._state.queue import Queue
from tests.daemon.test_rotation import runs, ticks
from tests.support import xcore
from tests.support.files import write_tree
from tests.support.old_states import old_schema
from tests.support.processes import eventually
from tests.support.receiver import Reply
from tests.web.support import served

MIB = 1 << 20
PLUG_IN = """
import pathlib, time
from nputrace.formats import Format

def read(capture):
    if "hangs" in capture.text():
        pathlib.Path(__file__).with_name("hanging").touch()
        while capture.text():
            time.sleep(0.01)
    while not pathlib.Path(__file__).with_name("enough").exists():
        next(capture.lines())
        time.sleep(0.01)
    return ()

FORMAT = Format(description="slow", markers=["slowmark"], read=read)
"""


class Disk:
    """Makes a directory look like a disk of its own. Mounting a real one would need root."""

    def __init__(self, directory, size, monkeypatch):
        self.directory, self.size, self.taken, self.least_free = directory, size, 0, size
        real = shutil.disk_usage

        def usage(path):
            if not path.is_relative_to(directory):
                return real(path)
            self.least_free = min(self.least_free, free := size - self.used() - self.taken)
            return real(path)._replace(total=size, free=max(free, 0))

        monkeypatch.setattr(shutil, "disk_usage", usage)

    def used(self):
        return sum(path.stat().st_size for path in self.directory.rglob("*") if path.is_file())


def large_logs(lab, count):
    chance = random.Random(1)
    for number in range(count):
        nodes = [(node, "XC_pad", chance.randrange(1, 10**6)) for node in range(3000)]
        lab.write(f"{number}.log", xcore.block(nodes))


def small_state(lab, monkeypatch, size):
    lab.close()
    lab.state_directory = lab.state_directory.with_name("small")
    return Disk(lab.state_directory, size, monkeypatch)


@pytest.mark.slow
def test_an_outage_pauses_before_the_disk_is_full_and_then_drains(lab, receiver, monkeypatch):
    """The history's op detail alone would fill this disk too."""
    disk = small_state(lab, monkeypatch, 6 * MIB)
    lab.restart(lab.destinations[1:])
    receiver.respond = lambda _: Reply(503)
    large_logs(lab, 85)
    lab.pass_time(20, tick=2)
    assert "disk is nearly full" in lab.status()["paused"]
    receiver.respond = lambda _: Reply()
    lab.pass_time(50, tick=2)
    assert sum(body.count(b"capture.id") for body in receiver.accepted) == 85
    assert (lab.status()["paused"], disk.least_free > 0) == (None, True)


@pytest.mark.slow
def test_one_pass_makes_room_although_it_assesses_no_history(lab, receiver, monkeypatch):
    disk = small_state(lab, monkeypatch, 6 * MIB)
    lab.restart(lab.destinations[1:])
    large_logs(lab, 85)
    for _ in range(1000):
        lab.now += lab.daemon.step(watching=False)
    assert sum(body.count(b"capture.id") for body in receiver.accepted) == 85
    assert disk.least_free > 0


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_the_database_shrinks_after_an_outage(lab, receiver, is_upgraded):
    if is_upgraded:
        lab.state_directory = lab.state_directory.with_name("upgraded")
        lab.state_directory.mkdir()
        with closing(sqlite3.connect(lab.state_directory / "state.sqlite")) as db:
            db.executescript(old_schema(4))
    lab.restart()
    lab.traces.write_text("a file in its way")
    lab.write("a.log", xcore.block([(node, "XC_pad", 9) for node in range(100)]) * 400)
    lab.pass_time(5)
    during = lab.state.path.stat().st_size
    lab.traces.unlink()
    lab.pass_time(40)
    assert during > 4 * MIB > 3 * lab.state.path.stat().st_size


def test_the_reserve_lets_the_queue_drain_when_another_program_fills_the_disk(
    lab, receiver, monkeypatch
):
    def delivered(*arguments, delivered=Queue.delivered):
        if not shutil.disk_usage(lab.state_directory).free:
            raise sqlite3.OperationalError("database or disk is full")
        delivered(*arguments)

    disk = small_state(lab, monkeypatch, 50 * MIB)
    monkeypatch.setattr(Queue, "delivered", delivered)
    lab.restart(lab.destinations[1:])
    receiver.respond = lambda _: Reply(503)
    lab.write("a.log", runs(5))
    lab.pass_time(5)
    disk.taken, receiver.respond = disk.size - disk.used(), lambda _: Reply()
    lab.write("b.log", runs(6))
    lab.pass_time(60)
    assert (ticks(receiver), lab.counts()["queued"], bool(lab.status()["paused"])) == ([5], 0, True)
    disk.taken = 0
    lab.pass_time()
    assert (ticks(receiver), lab.status()["paused"]) == ([5, 6], None)


def test_a_restart_on_a_full_disk_keeps_a_reserve(lab, monkeypatch):
    disk = small_state(lab, monkeypatch, 100 * MIB)
    lab.restart()
    lab.pass_time(1)
    lab.close()
    disk.taken = disk.size - disk.used()
    assert (reserve := lab.state_directory / "state.reserve").stat().st_size == MIB // 2
    lab.restart()
    lab.write("a.log", runs(5))
    lab.pass_time()
    assert (reserve.stat().st_size, lab.status()["failed"]) == (MIB // 4, [])
    assert "disk is nearly full" in lab.status()["paused"]


def test_a_capture_too_large_for_the_states_disk_holds_up_no_other(lab, receiver, monkeypatch):
    disk = small_state(lab, monkeypatch, 20 * MIB)
    lab.restart()
    lab.pass_time(1)
    disk.taken = disk.size - disk.used() - 4 * MIB
    lab.write("a.log", xcore.block([(node, "XC_pad", 9) for node in range(5000)]))
    lab.write("z.log", runs(5))
    lab.pass_time()
    [failed] = lab.status()["failed"]
    assert (ticks(receiver), "do not fit" in failed["cause"]) == ([5], True)
    disk.taken = 0
    lab.pass_time(70, tick=5)
    assert (len(receiver.roots()), lab.status()["failed"]) == (2, [])


def test_traces_wait_before_their_disk_is_full(lab, monkeypatch):
    disk = Disk(lab.traces, 10 * MIB, monkeypatch)
    disk.taken = 9 * MIB
    lab.write("a.log", runs(5))
    lab.pass_time()
    assert (disk.used(), "nearly full" in lab.status()["destinations"][0]["last_error"]) == (
        0,
        True,
    )
    disk.taken = 0
    lab.pass_time(60)
    assert len(list(lab.traces.iterdir())) == 1


def test_an_archive_is_read_once_there_is_room_to_unpack_it(lab, receiver, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    disk = Disk(scratch, MIB, monkeypatch)
    files = {"a.log": runs(5), "b.txt": "notes\n" * 100_000, "a.nputrace.json": '{"board": "pi"}'}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in files:
            archive.add(write_tree(tmp_path / "night", files) / name, name)
    disk.taken = MIB // 2
    lab.write("night.tar", packed.getvalue(), "wb")
    lab.pass_time()
    assert (ticks(receiver), "cannot be unpacked" in lab.status()["failed"][0]["cause"]) == (
        [],
        True,
    )
    disk.taken = 0
    lab.pass_time(70, tick=5)
    assert [root.resource["host.name"] for root in receiver.roots()] == ["pi"]


@pytest.fixture
def plug_in(lab, tmp_path, monkeypatch):
    """Real workers on the lab's clock, with a format whose reads hang, or go on and on."""
    files = {
        "slow.py": PLUG_IN,
        "slow-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: slow\nVersion: 1\n",
        "slow-1.dist-info/entry_points.txt": "[nputrace.formats]\nslow = slow:FORMAT\n",
    }
    monkeypatch.syspath_prepend(directory := write_tree(tmp_path / "plug", files))
    pool = Pool(1, None, tmp_path / "scratch", lambda: lab.now)
    monkeypatch.setattr("tests.support.lab.InProcess", lambda state: pool)
    lab.restart(workers=1, settle_s=0)
    return directory


def step_until(lab, condition, seconds=0.0):
    def stepped():
        lab.daemon.step()
        lab.now += seconds
        return condition()

    eventually(stepped)


@pytest.mark.slow
def test_a_read_that_hangs_is_named_and_holds_back_no_other(lab, receiver, plug_in):
    stuck = lab.write("a.log", "slowmark hangs\n")
    for length in (5, 6):
        lab.write(f"b{length}.log", runs(length))
    step_until(lab, (plug_in / "hanging").exists)
    (plug_in / "hanging").unlink()
    step_until(lab, lambda: lab.status()["suspects"], seconds=1)
    step_until(lab, (plug_in / "hanging").exists, seconds=0.01)
    step_until(lab, lambda: lab.status()["failed"], seconds=5)
    step_until(lab, lambda: len(receiver.roots()) == 2, seconds=0.01)
    [failed] = lab.status()["failed"]
    assert (failed["path"], "made no progress" in failed["cause"]) == (str(stuck), True)
    lab.write("a.log", runs(7))
    step_until(lab, lambda: len(receiver.roots()) == 3, seconds=0.01)
    assert (lab.status()["failed"], lab.status()["suspects"]) == ([], [])


def test_a_new_capture_is_read_while_every_worker_hangs(lab, receiver, plug_in):
    lab.write("a.log", "slowmark hangs\n")
    step_until(lab, (plug_in / "hanging").exists)
    lab.write("b.log", runs(5))
    step_until(lab, receiver.roots, seconds=0.1)
    assert lab.status()["suspects"] == []


def test_a_long_read_that_makes_progress_is_left_alone(lab, plug_in):
    lab.write("a.log", "slowmark\n")
    lab.daemon.step()
    [worker] = lab.daemon._pool._workers
    for _ in range(3):
        lab.now += 25
        eventually(worker.connection.poll)
        lab.daemon.step()
    (plug_in / "enough").touch()
    step_until(lab, lambda: lab.status()["unrecognised"])
    assert (lab.daemon._pool._workers, lab.status()["failed"]) == ([worker], [])


@pytest.mark.slow
def test_paused_downloads_leave_the_server_answering(lab):
    lab.write("a.log", xcore.block([(node, "XC_pad", 9) for node in range(40_000)]))
    lab.pass_time(5, tick=2.5)
    [capture], [trace] = lab.state.history.captures(), lab.traces.iterdir()
    route = f"/{capture.capture_id}.perfetto.json"
    with served(lab) as url, ExitStack() as stack:
        for _ in range(12):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.settimeout(30)
            client.connect(("127.0.0.1", urlsplit(url).port))
            client.sendall(f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert client.recv(12) == b"HTTP/1.1 200"
        assert urllib3.request("GET", f"{url}/healthz", timeout=30).status == 200
        assert urllib3.request("GET", url + route, timeout=30).data == trace.read_bytes()


def test_a_read_without_room_for_its_temporary_files_fails_alone(lab, receiver, monkeypatch):
    def read(job, checkpoints, read=main.read):
        if job.title == "a.log":
            raise OSError(errno.ENOSPC, "No space left on device")
        return read(job, checkpoints)

    for name, length in (("a.log", 5), ("b.log", 6)):
        lab.write(name, runs(length))
    with monkeypatch.context() as patch:
        patch.setattr(main, "read", read)
        lab.pass_time()
    assert (ticks(receiver), "TMPDIR" in lab.status()["failed"][0]["cause"]) == ([6], True)
    lab.pass_time(70, tick=5)
    assert ticks(receiver) == [6, 5]
