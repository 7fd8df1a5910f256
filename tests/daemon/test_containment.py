"""Nothing in a watched tree, and no ordinary act of an operator, stops the daemon."""

import json
import os
import random
import re
import resource
import socket
import subprocess
from functools import partial

import pytest

from nputrace._daemon.jobs import Ended
from nputrace._daemon.scanner import Scanner
from nputrace._state.queue import Queue
from tests.daemon.test_rotation import runs, ticks
from tests.support import chrome, neuron, onnxruntime, trinity, xcore
from tests.support.armnn import simple_profile
from tests.support.files import write_tree
from tests.support.processes import NPUTRACE, eventually, invoke, nputrace, running
from tests.support.receiver import Reply

ABSURD = ["9" * 16, "9" * 19, "9" * 40, "-" + "9" * 17, "1e308", "0"]
START = 1_790_000_000


def status():
    return json.loads(invoke("status", "--json").stdout)


def names(entries):
    return [os.path.basename(entry["path"]) for entry in entries]  # noqa: PTH119


@pytest.mark.slow
def test_absurd_numbers_fail_at_most_their_own_capture(lab, receiver, caplog):
    chance = random.Random(1)
    samples = [onnxruntime.profile(), simple_profile(2), neuron.report(), trinity.dump()]
    samples += [chrome.trace(*chrome.step(1, 5000)), xcore.log()]
    for number, text in enumerate(samples * 12):
        start, end = chance.choice(list(re.finditer(r"\b\d{2,}\b", text))).span()
        lab.write(f"{number}.txt", text[:start] + chance.choice(ABSURD) + text[end:])
    long_runs = [onnxruntime.event("model_run", n, 3 * 10**13, thread=n) for n in range(700)]
    lab.write("long.json", onnxruntime.profile(*long_runs))
    lab.write("late.json", onnxruntime.profile(*onnxruntime.run(), *onnxruntime.run(9 * 10**15)))
    os.utime(lab.write("future.log", runs(5)), (2**33 + 2**31, 2**33 + 2**31))
    lab.write("z.log", runs(7))
    lab.pass_time(20)
    report = lab.status()
    listed = names([*report["failed"], *report["unrecognised"], *report["unfinished"]])
    exported = {root["file.name"] for root in receiver.roots()}
    assert exported | set(listed) == {path.name for path in lab.inbox.iterdir()}
    assert ("z.log" in exported, report["paused"], lab.counts()["queued"]) == (True, None, 0)


def test_a_chunk_that_cannot_be_stored_leaves_nothing_behind(lab, receiver, monkeypatch):
    def add(queue, destination, title, *rest, add=Queue.add):
        if (destination, title) == ("otlp", "b.log"):
            raise OverflowError("too large")
        add(queue, destination, title, *rest)

    monkeypatch.setattr(Queue, "add", add)
    for name, length in zip("abc", (5, 6, 7), strict=True):
        lab.write(f"{name}.log", runs(length))
    lab.pass_time()
    assert (ticks(receiver), names(lab.status()["failed"])) == ([5, 7], ["b.log"])
    assert len(list(lab.traces.iterdir())) == 2
    monkeypatch.undo()
    lab.restart()
    lab.pass_time()
    assert (ticks(receiver), lab.status()["failed"]) == ([5, 7, 6], [])


def test_a_bug_in_a_step_pauses_it_and_loses_nothing(lab, receiver, monkeypatch):
    lab.write("a.log", runs(5))
    with monkeypatch.context() as patch:
        patch.setattr(Scanner, "scan", lambda *_: 1 / 0)
        lab.daemon.step()
    assert "ZeroDivisionError" in lab.status()["paused"]
    lab.now += 5
    lab.daemon.step()
    lab.now += 5
    while lab.daemon.health.paused:
        lab.daemon.step()
    lab.pass_time()
    assert ticks(receiver) == [5]


def kill_while_reading(lab, name, within_s=3600):
    """Step until the attempt is on disk, and crash before anything has come of it."""
    path, end = str(lab.inbox / name), lab.now + within_s
    while not ((capture := lab.daemon._scheduler.pending.get(path)) and capture.reading):
        assert lab.now < end
        lab.now += min(lab.daemon.step(), 1 if lab.daemon._pool.has_room() else 0)
    lab.restart()


def test_after_a_kill_the_suspect_is_named_and_the_others_are_delivered_first(
    lab, receiver, caplog
):
    lab.write("a.log", runs(5))
    kill_while_reading(lab, "a.log")
    for number in range(6, 12):
        lab.write(f"b{number}.log", runs(number))
    assert "a.log was being read when the daemon or a worker was killed (1 time" in caplog.text
    kill_while_reading(lab, "a.log")
    assert sorted(ticks(receiver)) == list(range(6, 12))
    assert lab.status()["suspects"] == [{"path": str(lab.inbox / "a.log"), "interruptions": 2}]
    assert b"a.log: 2 times" in invoke("status", "--state", lab.state_directory).stdout


def test_kills_delay_a_capture_but_never_give_it_up(lab, receiver):
    lab.write("a.log", runs(5))
    for _ in range(12):
        kill_while_reading(lab, "a.log")
    lab.write("b.log", runs(6))
    lab.pass_time(120, tick=2)
    assert ticks(receiver) == [6]
    lab.pass_time(20)
    assert (ticks(receiver), lab.status()["suspects"], lab.status()["failed"]) == ([6, 5], [], [])


def test_a_killed_worker_is_remembered_when_the_daemon_is_then_stopped(lab, receiver, monkeypatch):
    """As under systemd's default OOMPolicy."""
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.lab.messages", lambda *_: [Ended(exit_status=-9)])
        lab.write("a.log", runs(5))
        while not lab.status()["suspects"]:
            assert lab.now < 60
            lab.now += min(lab.daemon.step(), 1)
        lab.daemon.stop()
        lab.daemon._finish()
    lab.restart()
    assert names(lab.status()["suspects"]) == ["a.log"]
    lab.pass_time()
    assert (ticks(receiver), lab.status()["suspects"]) == ([5], [])


def test_a_suspect_that_is_deleted_is_forgotten(lab):
    path = lab.write("a.log", runs(5))
    kill_while_reading(lab, "a.log")
    path.unlink()
    lab.pass_time(1)
    assert lab.status()["suspects"] == []


@pytest.mark.slow
def test_a_capture_over_the_memory_limit_fails_alone(tmp_path, receiver):
    event = chrome.event("op", 1, 2, text="x" * (60 << 20))
    files = {"in/a.json": chrome.trace(event), "in/z.log": runs(7)}
    write_tree(tmp_path, {"a.toml": "worker_memory_mib = 100\nworkers = 1", **files})
    flags = "--config", tmp_path / "a.toml", "--otlp", receiver.url, "--once", "--settle", "0"
    assert nputrace("watch", tmp_path / "in", *flags).returncode == 1
    [failed] = status()["failed"]
    assert (failed["code"], ticks(receiver)) == ("limit", [7])
    assert "worker_memory_mib" in failed["cause"]


@pytest.mark.slow
@pytest.mark.parametrize("at_the_start", [True, False])
def test_a_tree_too_deep_for_file_events(tmp_path, receiver, at_the_start):
    (inbox := tmp_path / "inbox").mkdir()
    subprocess.run(["mkdir", "-p", f"{tmp_path}{'/a' * 1100}"], check=True)
    try:
        if at_the_start:
            (tmp_path / "a").rename(inbox / "a")
        command = [*NPUTRACE, "watch", inbox, "--otlp", receiver.url, "--settle", "0"]
        with running(command, log := tmp_path / "log") as daemon:
            write_tree(inbox, {"first.log": runs(5)})
            eventually(lambda: ticks(receiver))
            if not at_the_start:
                (tmp_path / "a").rename(inbox / "a")
            write_tree(inbox, {"second.log": runs(6)})
            eventually(lambda: len(ticks(receiver)) == 2)
            daemon.terminate()
            assert (daemon.wait(60), "Traceback" in log.read_text()) == (0, False)
    finally:
        subprocess.run(["rm", "-rf", inbox, tmp_path / "a"], check=True)  # shutil recurses


def test_status_shows_a_missing_root_and_a_forbidden_directory_while_they_last(lab, monkeypatch):
    lab.inbox.rmdir()
    lab.pass_time(3)
    [root] = lab.status()["unlisted"]
    assert (root["path"], root["cause"]) == (str(lab.inbox), "No such file or directory")

    def scandir(path, scandir=os.scandir):
        if str(path).endswith("board7"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    lab.write("board7/a.log", runs(5))
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        lab.pass_time(3)
    assert b"board7: Permission denied" in invoke("status", "--state", lab.state_directory).stdout
    lab.pass_time(3)
    assert lab.status()["unlisted"] == []


def test_dates_are_true_once_the_clock_is_set(lab, receiver):
    receiver.respond = lambda _: Reply(503)
    lab.write("a.log", runs(5))
    lab.write("open.log", xcore.block().partition("node 1")[0])
    lab.pass_time(30)
    lab.clock_step = START
    receiver.respond = lambda _: Reply()
    lab.pass_time(60)
    counts, [waiting] = lab.counts(), lab.status()["unfinished"]
    dates = counts["last_error_at"], counts["last_accepted_at"], waiting["since"]
    assert {date[:15] for date in dates} == {"2026-09-21T14:1"}
    assert ticks(receiver) == [5]  # the step did not end the wait for the unfinished one
    lab.pass_time(3700, tick=100)
    assert lab.status()["unfinished"] == []


def test_a_clock_that_is_set_back_delays_nothing(lab, receiver):
    lab.now = START
    lab.restart()
    receiver.respond = lambda _: Reply(503)
    lab.write("a.log", runs(5))
    lab.pass_time(5)
    lab.clock_step, receiver.respond = -86_400, lambda _: Reply()
    lab.write("b.log", runs(6))
    lab.pass_time()
    assert (ticks(receiver), lab.counts()["last_accepted_at"][:10]) == ([5, 6], "2026-09-20")


def test_retry_leaves_its_request_to_the_states_owner(lab):
    owner = 61234 if os.geteuid() == 0 else os.geteuid()
    os.chown(lab.state_directory, owner, -1)
    assert nputrace("retry", "--state", lab.state_directory, umask=0o077).returncode == 0
    [request] = (lab.state_directory / "retry").iterdir()
    assert (request.parent.stat().st_uid, request.stat().st_mode & 0o777) == (owner, 0o644)


def test_a_request_that_cannot_be_read_is_dropped_with_a_warning(lab, receiver, caplog):
    write_tree(lab.state_directory, {"retry/1.json": "{", "retry/2.json/x": ""})
    lab.write("a.log", runs(5))
    lab.pass_time()
    assert (ticks(receiver), caplog.text.count("is ignored")) == ([5], 1)


def test_a_busy_port_is_not_a_wrong_configuration(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = nputrace("watch", tmp_path, "--once", "--listen", str(taken.getsockname()[1]))
    assert (done.returncode, "cannot listen" in done.stderr) == (1, True)


def test_a_full_disk_at_the_start_is_not_a_wrong_configuration(tmp_path):
    """systemd restarts after status 1, and not after 2."""
    no_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (0, 0))
    command = [*NPUTRACE, "watch", tmp_path, "--once", "--state"]
    full = subprocess.run([*command, tmp_path / "a"], capture_output=True, preexec_fn=no_room)
    assert (full.returncode, b"free space" in full.stderr) == (1, True)
    assert nputrace("watch", tmp_path, "--once", "--state", tmp_path / "a/lock/b").returncode == 2
