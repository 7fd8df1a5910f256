"""An outage or a stop only delays."""

import sqlite3
from contextlib import closing

import pytest

from nputrace._config import ConfigError
from nputrace._daemon.state import State
from tests.support import neuron
from tests.support.armnn import simple_profile
from tests.support.processes import PROJECT
from tests.support.receiver import Reply
from tests.support.spans import decode


@pytest.mark.parametrize("status", [503, 401])
def test_the_queue_outlives_an_outage_a_restart_and_the_file(lab, receiver, caplog, status):
    receiver.respond = lambda _: Reply(status)
    path = lab.write("a.json", simple_profile(2))
    lab.pass_time()
    assert len(list(lab.traces.iterdir())) == 1
    assert f"queued for {receiver.url}" in caplog.text
    assert caplog.text.count(f"answered {status}") == 1
    assert 3 < len(receiver.requests) < 12

    path.unlink()
    receiver.respond = lambda _: Reply()
    lab.restart()
    lab.pass_time()
    assert len(receiver.inferences()) == 2


def test_a_full_queue_pauses_reading_and_drops_nothing(lab, receiver, caplog):
    receiver.respond = lambda _: Reply(503)
    lab.restart(lab.destinations[1:], max_queue_bytes=100)
    for name in "abc":
        lab.write(name, simple_profile(1))
    lab.pass_time()
    assert "is full" in caplog.text
    assert caplog.text.count("1 inference") == 1
    receiver.respond = lambda _: Reply()
    lab.pass_time(60)
    assert len(receiver.inferences()) == 3


def test_a_refused_batch_is_set_aside_and_blocks_no_other(lab, receiver, caplog):
    receiver.respond = lambda body: Reply(400 if len(decode(body)) == 3 else 200)
    lab.write("a.json", simple_profile(1))
    lab.write("b.json", simple_profile(2))
    lab.pass_time()
    assert (len(receiver.requests), len(receiver.inferences())) == (2, 2)
    assert "a.json: 3 spans set aside" in caplog.text
    assert "not all accepted by" in caplog.text


def test_a_destination_added_later_catches_up_alone(lab, receiver):
    lab.restart(lab.destinations[:1])
    lab.write("a.json", simple_profile(1))
    lab.pass_time()
    [trace] = lab.traces.iterdir()
    written = trace.read_bytes()
    lab.restart()
    lab.pass_time()
    assert (len(receiver.inferences()), trace.read_bytes()) == (1, written)


def test_a_read_that_fails_halfway_leaves_no_progress(lab, receiver, monkeypatch):
    def disk_full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    lab.write("a.json", simple_profile(3))
    with monkeypatch.context() as patch:
        patch.setattr(State, "save", disk_full)
        with pytest.raises(sqlite3.Error):
            lab.pass_time()
    lab.pass_time()
    assert len(receiver.inferences()) == 3


def test_a_second_daemon_on_one_state_is_refused(lab):
    with pytest.raises(ConfigError, match="another nputrace"):
        State(lab.state_directory)


def test_a_newer_or_damaged_database_is_left_untouched(tmp_path):
    path = tmp_path / "state.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")
    for content, cause in ((path.read_bytes(), "newer"), (b"not SQLite" * 99, "not a database")):
        path.write_bytes(content)
        with pytest.raises(ConfigError, match=cause):
            State(tmp_path)
        assert path.read_bytes() == content


def test_a_stored_version_1_database_is_continued(lab, receiver):
    """Its file had one report and one profile exported, and they are still in its queue."""
    path = lab.write("run.log", neuron.untimed_report((700,)) + simple_profile(2))
    lab.state_directory = lab.state_directory.with_name("stored")
    lab.state_directory.mkdir()
    with closing(sqlite3.connect(lab.state_directory / "state.sqlite")) as database:
        database.executescript((PROJECT / "tests" / "fixtures" / "state_v1.sql").read_text())
        for table in ("progress", "exported"):
            database.execute(f"UPDATE {table} SET path = ?", [bytes(path)])
        database.commit()
    lab.restart(lab.destinations[1:])
    lab.pass_time()
    assert [root.duration // 1000 for root in receiver.inferences()] == [500, 700, 501]
    assert len({root["npu.capture.id"] for root in receiver.roots()}) == 1
