"""A run is never dropped in silence, however it reaches the disk or leaves the queue."""

import gzip
import io
import os
import sqlite3
import zipfile
from collections import Counter
from contextlib import closing

import pytest

from nputrace._config import Settings
from nputrace._config.endpoints import endpoint_from
from nputrace._config.roots import Root
from nputrace._daemon import plan
from nputrace._export.otlp.destination import Otlp
from tests.analysis.support import command, summaries
from tests.daemon.test_arrival import described, standing
from tests.daemon.test_rotation import runs, ticks
from tests.support import litert
from tests.support.armnn import simple_profile
from tests.support.processes import invoke
from tests.support.receiver import Reply
from tests.web.support import words

BANNER = "".join(f"loaded tensor {number}\n" for number in range(30_000))


@pytest.mark.parametrize("saved", [str.encode, lambda text: gzip.compress(text.encode())])
@pytest.mark.parametrize("ending", ["", "done\n"])
def test_a_run_that_differs_only_in_the_middle_of_its_log_is_new(lab, receiver, saved, ending):
    for text in (BANNER + runs(500) + BANNER, *[BANNER + runs(600) + BANNER + ending] * 2):
        lab.write("run.log", saved(text), "wb")
        lab.pass_time(12, tick=2)
    assert ticks(receiver) == [500, 600]


@pytest.mark.parametrize("name", ["run.log", "run.log.1"])
def test_a_shorter_run_that_differs_only_in_its_figures_is_new(lab, receiver, name):
    lab.write("run.log", BANNER + runs(500) + BANNER + "elapsed 10.2 s\n")
    lab.pass_time(12, tick=2)
    lab.write(name, BANNER + runs(600) + BANNER + "elapsed 9.8 s\n")
    lab.pass_time(12, tick=2)
    assert ticks(receiver) == [500, 600]


@pytest.mark.slow
def test_a_log_goes_on_after_a_hole_and_in_what_powershell_appends(lab, receiver):
    os.truncate(lab.write("run.log", ""), 65 << 20)
    for length, encoding in enumerate(["utf-8", "utf-16-le", "utf-16-le", "utf-8"], 5):
        lab.write("run.log", runs(length).replace("\n", "\r\n").encode(encoding), "ab")
        lab.pass_time(4, tick=2)
    assert ticks(receiver) == [5, 6, 7, 8]


def test_a_log_with_a_prefix_grows_a_line_at_a_time(lab, receiver, read):
    text = "".join(litert.log(mean_us=4100 + n).replace("detector", f"m{n}") for n in range(2))
    for line in text.splitlines(True):
        lab.write("run.log", f"bench-1  | {line}", "a")
        lab.pass_time(3, tick=1.5)
    lab.pass_time()
    assert described(standing(receiver.roots())) == described(read(text, "run.log").roots)


def test_every_damaged_member_is_listed_until_the_archive_is_whole(lab, receiver):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for name, length in (("a.log", 5), ("b.log", 7001), ("in/c.log", 7002)):
            archive.writestr(name, runs(length))
    lab.write("night.zip", whole.getvalue().replace(b" 700", b" 800"), "wb")
    lab.pass_time()
    (lab.inbox / "night.zip").rename(lab.inbox / "monday.zip")
    lab.pass_time()
    members = [f"{lab.inbox}/monday.zip/{name}" for name in ("b.log", "in/c.log")]
    assert [entry["path"] for entry in lab.status()["failed"]] == members
    assert all(member in words(lab, path) for member in members for path in ("/", "/files"))
    lab.write("monday.zip", whole.getvalue(), "wb")
    lab.pass_time()
    assert (ticks(receiver), lab.status()["failed"]) == ([5, 7001, 7002], [])


def flip_a_bit(lab, destination, position=0):
    with closing(sqlite3.connect(lab.state.path)) as db, db:
        query = "SELECT id, body FROM queue WHERE destination LIKE ? ORDER BY id"
        number, body = db.execute(query, [f"{destination}%"]).fetchall()[position]
        damaged = body[:99] + bytes([body[99] ^ 1]) + body[100:]
        db.execute("UPDATE queue SET body = ? WHERE id = ?", (damaged, number))


@pytest.mark.slow
@pytest.mark.parametrize(("inferences", "position"), [(1, 0), (100, 0), (3000, 1), (3000, 2)])
def test_a_damaged_batch_is_set_aside_and_read_again(lab, receiver, inferences, position):
    receiver.respond = lambda _: Reply(503)
    lab.restart(lab.destinations[1:])
    lab.write("a.json", simple_profile(inferences))
    lab.pass_time(5)
    lab.write("b.log", runs(5))
    lab.pass_time(5)
    flip_a_bit(lab, "otlp", position)
    receiver.respond = lambda _: Reply()
    lab.pass_time(90, tick=3)
    assert Counter(root["file.name"] for root in standing(receiver.roots())) == {
        "a.json": inferences,
        "b.log": 1,
    }
    assert len(receiver.roots()) <= 1.5 * inferences + 1
    assert sorted(one.inferences for one in lab.state.history.captures()) == [1, inferences]
    assert "was damaged" in lab.counts()["set_aside"][0]["cause"]
    receiver.accepted.clear()
    assert invoke("retry", "--state", lab.state_directory).returncode == 0
    lab.pass_time()
    assert (receiver.accepted, lab.counts()["set_aside"], lab.counts()["queued"]) == ([], [], 0)


def test_a_damaged_batch_whose_capture_is_gone_blocks_nothing(lab, receiver, caplog):
    receiver.respond = lambda _: Reply(503)
    paths = [lab.write(f"{length}.log", runs(length)) for length in (5, 6)]
    lab.pass_time(5)
    paths[0].unlink()
    lab.pass_time(5)
    flip_a_bit(lab, "otlp")
    receiver.respond = lambda _: Reply()
    lab.pass_time(60)
    assert (ticks(receiver), "no longer there" in caplog.text) == ([6], True)


@pytest.mark.parametrize(
    "damage",
    [
        "body = CAST(body AS TEXT)",
        "title = CAST(x'ff' AS TEXT)",
        "body = x'0aff0102', checksum = NULL",  # an older release stored no checksum
    ],
)
def test_other_damage_to_a_queued_row_blocks_nothing(lab, receiver, damage):
    receiver.respond = lambda _: Reply(503)
    for length in (5, 6):
        lab.write(f"{length}.log", runs(length))
        lab.pass_time(5)
    with closing(sqlite3.connect(lab.state.path)) as db, db:
        db.execute(f"UPDATE queue SET {damage} WHERE title = '5.log' AND destination = 'otlp'")
    receiver.respond = lambda _: Reply()
    lab.restart()
    lab.pass_time(60)
    assert sorted(ticks(receiver)) == [5, 6]


def test_a_damaged_batch_of_a_trace_directory_is_written_anew(lab, receiver):
    lab.traces.write_text("a file in its way")
    lab.write("a.log", runs(5, 6))
    lab.pass_time(5)
    flip_a_bit(lab, "chrome")
    lab.traces.unlink()
    lab.pass_time(60)
    [trace], [capture] = lab.traces.iterdir(), lab.state.history.captures()
    assert (summaries(trace)[0]["inferences"], capture.inferences, ticks(receiver)) == (
        2,
        2,
        [5, 6],
    )


def most_in(times, seconds):
    return max(sum(start <= time < start + seconds for time in times) for start in set(times))


def arrivals(receiver, clock):
    times = []
    receiver.respond = lambda body: times.extend([clock()] * body.count(b"capture.id")) or Reply()
    return times


@pytest.mark.slow
def test_a_backlog_is_paced_below_tempos_limit(lab, receiver):
    lab.restart(lab.destinations[1:])
    receiver.respond = lambda _: Reply(503)
    lab.write("run.log", runs(*range(1, 11_000)))
    lab.pass_time(5)
    times = arrivals(receiver, lambda: lab.now)
    lab.pass_time(60)
    assert (len(times), most_in(times, 8) <= 8000) == (10_999, True)


def test_a_low_rate_splits_a_batch_and_shares_requests(lab, receiver):
    lab.restart([Otlp(endpoint_from(receiver.url, {}, {"max_traces_per_second": 2}))])
    times = arrivals(receiver, lambda: lab.now)
    for number, inferences in enumerate([40, *[1] * 20]):
        lab.write(f"{number}.log", runs(*range(1, inferences + 1)))
    lab.pass_time(60)
    assert (len(times), most_in(times, 8)) == (60, 16)


def test_convert_is_paced_too(tmp_path, receiver, monkeypatch):
    slept = []
    monkeypatch.setattr("nputrace._cli.endpoint_output.time.sleep", slept.append)
    monkeypatch.setattr("nputrace._cli.endpoint_output.time.monotonic", lambda: sum(slept))
    times = arrivals(receiver, lambda: sum(slept))
    (log := tmp_path / "run.log").write_text(runs(*range(1, 41)))
    done = command("convert", log, "--otlp", receiver.url, "--max-traces-per-second", "2")
    assert (done.exit_code, len(times), most_in(times, 8)) == (0, 40, 10)


def test_an_unrecognised_file_is_read_again_only_by_other_readers(lab, receiver, monkeypatch):
    def reads(**settings):
        lab.restart(root=Root(lab.inbox, Settings(**settings)))
        lab.pass_time(12, tick=2)
        return lab.daemon.health.reads["unrecognised"]

    lab.write("a.log", runs(5))
    assert [reads(format="rknn"), reads(format="rknn")] == [1, 0]
    assert len(lab.status()["unrecognised"]) == 1
    monkeypatch.setattr(plan, "__version__", "9")
    assert [reads(format="rknn"), reads(format="rknn")] == [1, 0]
    monkeypatch.setitem(plan.FORMATS, "xcore", plan.FORMATS["xcore"]._replace(version="2"))
    assert reads(format="rknn") == 1
    assert invoke("retry", "--state", lab.state_directory).returncode == 0
    assert (reads(format="rknn"), reads(), ticks(receiver)) == (1, 0, [5])
