"""`--jobs` changes nothing but the speed, and leaves nothing behind."""

import csv
import io
import json
import multiprocessing
import os
import signal
import subprocess
import tarfile
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner

import nputrace
from nputrace._cli import main
from nputrace._pipeline import processes, steps
from tests.record.support import is_running
from tests.support import realistic, xcore
from tests.support.files import write_tree
from tests.support.processes import NPUTRACE, eventually
from tests.support.samples import SAMPLES

TRACEPARENT = f"00-{'ab' * 16}-{'cd' * 8}-01"
SIDECAR = json.dumps({"version": 1, "traceparent": TRACEPARENT})


@pytest.fixture
def pools(monkeypatch):
    """Make any tree worth a pool. Gives the size of each that was started."""
    sizes, start = [], processes.OrderedPool.start

    def noting(pool, task, size):
        sizes.append(size)
        start(pool, task, size)

    monkeypatch.setattr(steps, "_BYTES_PER_PROCESS", 1)
    monkeypatch.setattr(processes.OrderedPool, "start", noting)
    return sizes


@pytest.fixture
def start_method(request, monkeypatch):
    context = multiprocessing.get_context(getattr(request, "param", "fork"))
    monkeypatch.setattr(multiprocessing, "Process", context.Process)


@cache
def rknn_log(inferences, ops=300):
    return "".join(realistic.rknn(realistic.inferences([realistic.model(ops)], inferences)))


def tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text.encode())
            member.mtime = 1_700_000_000
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Every format, with bystanders, damage and an archive."""
    files = {
        f"{sample}/{name}": content
        for sample, files_after in SAMPLES.items()
        for name, content in files_after(2).items()
    }
    files |= {"README": "hello", "empty": "", "cut.log": rknn_log(2, 20)[:-900]}
    files["night.tar"] = tar({"a.log": xcore.log(), "b.log": rknn_log(1, 20), "notes": "hello"})
    return write_tree(tmp_path_factory.mktemp("tree"), files)


def said(*arguments, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert not multiprocessing.active_children()
    return result.exit_code, result.stderr, result.stdout_bytes


def same_for_any_jobs(*arguments, **options):
    alone = said(*arguments, "--jobs", 1, **options)
    assert said(*arguments, "--jobs", 3, **options) == alone
    return alone


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "start_method"),
    [
        *((f"convert -o - --to {kind}", "fork") for kind in ("perfetto", "otlp-json", "csv")),
        *((command, "spawn") for command in ("convert -o -", "summary --json", "history --json")),
    ],
    indirect=["start_method"],
)
def test_every_format_gives_the_same_bytes_and_messages(tree, command, pools, start_method):
    _, messages, output = same_for_any_jobs(*command.split(), tree)
    assert pools == [3]
    assert "skipped" in messages
    assert len(output) > 10_000


def test_each_chrome_process_has_its_own_id_in_all_of_its_events(tmp_path, pools):
    long = rknn_log(20)  # several batches
    root = write_tree(tmp_path / "t", {"a.log": xcore.log(), "b": "", "c.log": long, "d.log": long})
    _, _, output = same_for_any_jobs("convert", root, "-o", "-")
    names = {}
    for event in json.loads(output)["traceEvents"]:
        if event["name"] == "process_name":
            names[pid := event["pid"]] = event["args"]["name"][-5:]
        assert event["pid"] == pid
    assert names == {1001: "a.log", 1002: "c.log", 1003: "d.log"}


def test_captures_with_one_title_stay_apart(tmp_path, pools):
    roots = [write_tree(tmp_path / side, {"run.log": rknn_log(2, 20)}) for side in "abc"]
    _, _, output = same_for_any_jobs("summary", "--json", *roots)
    titles = [profile["captures"] for profile in json.loads(output)["profiles"]]
    assert titles == [["run.log"], ["run.log (2)"], ["run.log (3)"]]


def test_captures_share_the_room_in_a_callers_trace(tmp_path, pools):
    log = rknn_log(3, 40)
    called = dict.fromkeys(("b.log", "c.log"), log)
    called |= {f"{name}.nputrace.json": SIDECAR for name in called}
    root = write_tree(tmp_path / "t", {**called, "d.tar": tar({"a.log": log, **called})})
    _, messages, output = same_for_any_jobs(
        "convert", root, "--max-trace-mb", 0.1, "--to", "csv", "-o", "-"
    )
    rows = [row for row in csv.DictReader(io.StringIO(output.decode())) if not row["parent"]]
    ids = [row["trace_id"] for row in rows if row["tier"] == "inference"]
    assert (len(ids), messages.count("3 inferences")) == (15, 5)
    assert 0 < ids.count("ab" * 16) < 12


def test_standard_input_and_an_own_trace_are_read_in_their_turn(tmp_path, pools):
    root = write_tree(tmp_path / "t", {"a.log": xcore.log(), "b.log": rknn_log(2, 20)})
    said("convert", root, "-o", own := tmp_path / "own.json")
    _, messages, _ = same_for_any_jobs("summary", own, "-", root, input=rknn_log(3, 20))
    assert [line.split(": ")[0] for line in messages.splitlines() if "inference" in line][:3] == [
        str(own),
        str(own),
        "standard input",
    ]


def test_a_small_input_starts_no_pool_and_nor_does_the_library_unasked(tmp_path, pools):
    root = write_tree(tmp_path / "t", {f"{n}.log": rknn_log(2, 20) for n in range(5)})
    alone = nputrace.summary(root)
    assert not pools
    assert (nputrace.summary(root, jobs=2), pools) == (alone, [2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps, "_BYTES_PER_PROCESS", 2 << 20)
        said("summary", root, "--jobs", 4)
    assert pools == [2]


@pytest.mark.parametrize("fatal", ["1", "01"])
def test_a_worker_that_dies_fails_only_its_input(tmp_path, pools, start_method, monkeypatch, fatal):
    read = steps._read_capture

    def dying(reading, one, *rest):
        if one.title[0] in fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        read(reading, one, *rest)

    monkeypatch.setattr(steps, "_read_capture", dying)
    root = write_tree(tmp_path / "t", {f"{n}.log": rknn_log(2, 20) for n in range(5)})
    status, messages, output = said("summary", root, "--json", "--jobs", 2)
    assert status == 1
    assert "1.log: error: the process that read it ended (signal 9, Killed)" in messages
    assert len(json.loads(output)["profiles"]) == 5 - len(fatal)


def flood(number, send):
    for _ in range(40):
        send(bytes(1 << 20))


def test_workers_wait_for_a_slow_output(monkeypatch, start_method):
    monkeypatch.setattr(processes, "_AHEAD_BYTES", 1 << 20)
    pool, held = processes.OrderedPool(4), []
    try:
        pool.start(flood, 3)
        for number in range(4):
            for _ in pool.messages(number):
                held.append(sum(map(len, pool._received.values())))
    finally:
        pool.close()
    assert len(held) == 160
    assert max(held) <= 6


@pytest.mark.slow
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "SIGKILL", "closed pipe"])
def test_nothing_is_left_after(tmp_path, how):
    packed = tar({"run.log": rknn_log(100)})
    root = write_tree(tmp_path / "t", {f"{n}.tar": packed for n in range(20)})
    (scratch := tmp_path / "scratch").mkdir()
    output = "-" if how in ("closed pipe", "SIGKILL") else scratch / "trace.json"
    with subprocess.Popen(
        [*NPUTRACE, "convert", root, "--jobs", "2", "-o", output],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(lambda: list(scratch.glob("*/*/*")))
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        if how == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        elif how == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(signal.Signals[how])
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode
    assert len(workers) >= 2
    eventually(lambda: not any(map(is_running, workers)))
    assert how == "SIGKILL" or not list(scratch.iterdir())
