"""The real daemon, with its workers, signals and file events."""

import json
import os
import random
import resource
import shutil
import signal
import time
from collections import defaultdict
from pathlib import Path

import pytest
from watchdog.observers import Observer

from nputrace._daemon.file_events import FileEvents
from tests.daemon.test_rotation import runs, ticks
from tests.support import xcore
from tests.support.files import write_tree
from tests.support.processes import NPUTRACE, eventually, nputrace, running
from tests.support.receiver import Reply

pytestmark = pytest.mark.slow

#: `make soak` runs the long form.
KILLS, CAPTURES, FILES = (50, 200, 20_000) if os.environ.get("SOAK") else (8, 32, 1_000)


@pytest.fixture
def command(tmp_path, receiver):
    return [*NPUTRACE, "watch", tmp_path / "inbox", "--otlp", receiver.url, "--settle", "0.05"]


def status():
    return json.loads(nputrace("status", "--json").stdout or "{}")


def workers_of(daemon):
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
    return list(map(int, children.read_text().split()))


def test_kills_and_outages_lose_nothing_and_repeat_only_identical_spans(
    tmp_path, receiver, command
):
    chance, inbox, traces = random.Random(4), tmp_path / "inbox", tmp_path / "traces"
    nodes = [(n, "XC_conv2d_v2", 7) for n in range(299)]
    refusals = [Reply(503), Reply(429, b"", {"Retry-After": "0"})]

    def unreliable(body):
        time.sleep(random.random() / 20)  # so that some kills fall between a request and its answer
        return random.choice([*refusals, Reply(), Reply(), Reply(), Reply()])

    waiting = list(range(CAPTURES))
    for kill in range(KILLS):
        receiver.respond = (lambda _: refusals[0]) if chance.random() < 0.2 else unreliable
        with running([*command, "--chrome", traces], log := tmp_path / "log"):
            eventually(lambda: "watching" in log.read_text())
            for _ in range(CAPTURES // KILLS):
                number = waiting.pop()
                text = "".join(
                    xcore.block([*nodes, (299, "ADD", number * 8 + n)]) for n in range(8)
                )
                write_tree(inbox, {f"{kill}/{number}.log": text})
                time.sleep(chance.random() / 4)
    receiver.respond = lambda _: Reply()
    assert nputrace(*command[len(NPUTRACE) :], "--chrome", traces, "--once").returncode == 0

    copies = defaultdict(list)
    for span in receiver.spans():
        copies[span.span_id].append(span)
    assert all(copy == spans[0] for spans in copies.values() for copy in spans)
    last_ops = [spans[0].duration // 10 for spans in copies.values() if "ADD" in spans[0].name]
    assert (sorted(last_ops), len(copies)) == (list(range(CAPTURES * 8)), CAPTURES * 8 * 301)
    events = [json.loads(path.read_text())["traceEvents"] for path in traces.glob("[!.]*")]
    assert sum(event["ph"] == "X" for one in events for event in one) == len(copies)
    assert {one["accepted"] for one in status()["destinations"]} == {len(copies)}


def test_a_flood_of_files_in_new_directories(tmp_path, receiver, command):
    (inbox := tmp_path / "inbox").mkdir()
    with running(command, log := tmp_path / "log"):
        eventually(lambda: "watching" in log.read_text())
        write_tree(inbox, {f"{n // 20}/{n}.log": runs(n + 2) for n in range(FILES)})
        eventually(lambda: log.read_bytes().count(b"sent to") == FILES or time.sleep(0.5), 600)
    assert sorted(ticks(receiver)) == list(range(2, FILES + 2))


def test_a_root_that_is_not_there_yet_and_is_then_replaced(tmp_path, receiver, command):
    with running(command, log := tmp_path / "log"):
        eventually(lambda: "cannot be listed" in log.read_text())
        for count in (1, 2):
            shutil.rmtree(tmp_path / "inbox", ignore_errors=True)
            write_tree(tmp_path / "inbox", {"run.log": runs(count + 1)})
            eventually(lambda count=count: len(ticks(receiver)) == count)


def test_events_follow_a_root_that_is_replaced_and_may_be_missing(tmp_path, monkeypatch, caplog):
    root, hints = tmp_path / "root", []
    events = FileEvents([root], lambda path, _: hints.append(path))
    try:
        for name in "ab":
            root.mkdir()
            events.renew()
            (root / name).touch()
            eventually(lambda name=name: str(root / name) in hints)
            hints.clear()
            shutil.rmtree(root)
            eventually(lambda: str(root) in hints)

        def exhausted(*_, **__):
            raise OSError(28, "inotify watch limit reached")

        monkeypatch.setattr(Observer, "schedule", exhausted)
        root.mkdir()
        for _ in range(2):
            events.renew()
        assert caplog.text.count("scanning it instead") == 1
    finally:
        events.close()


def test_a_full_disk_pauses_it_and_it_resumes(tmp_path, receiver, command):
    (tmp_path / "inbox").mkdir()
    with running(command, log := tmp_path / "log") as daemon:
        eventually(lambda: "watching" in log.read_text())
        unlimited = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (200_000, unlimited[1]))
        write_tree(tmp_path / "inbox", {"run.log": runs(*range(2, 2002))})
        assert "disk full" in eventually(lambda: status()["paused"])
        assert "PAUSED" in nputrace("status").stdout.decode()
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, unlimited)
        eventually(lambda: len(ticks(receiver)) >= 2000 and not status()["paused"])
    assert sorted(ticks(receiver)) == list(range(2, 2002))


def slow_file(tmp_path):
    """Gigabytes of nothing, which take no room and keep a worker busy."""
    write_tree(tmp_path / "inbox", {"huge": "x\n"})
    os.truncate(tmp_path / "inbox" / "huge", 1 << 38)


def is_reading(pid):
    try:
        return any(link.resolve().name == "huge" for link in Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return False


def test_a_file_that_kills_three_workers_has_failed(tmp_path, receiver, command):
    slow_file(tmp_path)
    killed = set()
    with running([*command, "--workers", "1"], tmp_path / "log") as daemon:
        for _ in range(3):
            [pid] = eventually(lambda: list(filter(is_reading, set(workers_of(daemon)) - killed)))
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
        write_tree(tmp_path / "inbox", {"run.log": runs(5)})
        eventually(lambda: ticks(receiver))
        [failed] = status()["failed"]
    assert (failed["path"].endswith("huge"), "3 times (signal 9" in failed["cause"]) == (True, True)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_long_read_holds_up_neither_other_files_nor_the_end(tmp_path, receiver, command, ending):
    slow_file(tmp_path)
    with running([*command, "--workers", "2"], tmp_path / "log") as daemon:
        [pid] = eventually(lambda: list(filter(is_reading, workers_of(daemon))))
        write_tree(tmp_path / "inbox", {"run.log": runs(5)})
        eventually(lambda: ticks(receiver))
        daemon.send_signal(ending)
        assert daemon.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not is_reading(pid))
