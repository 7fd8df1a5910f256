"""The state survives upgrades and damage, and does not grow for ever."""

import sqlite3
from contextlib import closing

import pytest

from nputrace._config import ConfigError
from nputrace._state.checkpoints import Checkpoints
from nputrace._state.database import State
from nputrace._state.status import report
from tests.support import neuron
from tests.support.armnn import simple_profile
from tests.support.processes import PROJECT
from tests.support.receiver import Reply

DAY = 86_400


def test_a_second_daemon_on_one_state_is_refused(lab):
    with pytest.raises(ConfigError, match="another nputrace"):
        State(lab.state_directory)
    assert lab.status()["running"]


def test_a_newer_database_is_left_untouched(tmp_path):
    path = tmp_path / "state.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")
    content = path.read_bytes()
    with pytest.raises(ConfigError, match="newer"):
        State(tmp_path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("start", [0, 20_000])
def test_a_damaged_database_is_set_aside(lab, receiver, caplog, start):
    lab.write("a.json", simple_profile(1))
    lab.pass_time()
    lab.close()
    content = (path := lab.state_directory / "state.sqlite").read_bytes()
    path.write_bytes(damaged := content[:start].ljust(len(content), b"\xa5"))
    lab.restart()
    lab.pass_time()
    [kept] = lab.state_directory.glob("damaged/*/state.sqlite")
    assert (kept.read_bytes(), f"set aside in {kept.parent}" in caplog.text) == (damaged, True)
    assert receiver.spans()[:3] == receiver.spans()[3:]


def test_damage_that_appears_while_it_runs(lab, receiver, caplog):
    lab.state._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    lab.state._db.execute("PRAGMA shrink_memory")
    with (lab.state_directory / "state.sqlite").open("r+b") as file:
        file.seek(20_000)
        file.write(b"\xa5" * 500_000)
    lab.write("a.json", simple_profile(1))
    lab.pass_time()
    assert (len(receiver.inferences()), "is damaged" in caplog.text) == (1, True)


def test_a_read_that_cannot_be_stored_leaves_no_progress(lab, receiver, monkeypatch):
    def disk_full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    lab.write("a.json", simple_profile(3))
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "mark_exported", disk_full)
        lab.pass_time()
        assert "disk is full" in lab.status()["paused"]
    lab.pass_time()
    assert (len(receiver.inferences()), lab.status()["paused"]) == (3, None)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_database_is_continued(lab, receiver, version):
    """Its file had one report and one profile exported, and they are still in its queue."""
    path = lab.write("run.log", neuron.untimed_report((700,)) + simple_profile(2))
    lab.state_directory = lab.state_directory.with_name("stored")
    lab.state_directory.mkdir()
    with closing(sqlite3.connect(lab.state_directory / "state.sqlite")) as database:
        script = PROJECT / "tests" / "fixtures" / f"state_v{version}.sql"
        database.executescript(script.read_text())
        for table in ("progress", "exported") if version == 1 else ("files",):
            database.execute(f"UPDATE {table} SET path = ?", [bytes(path)])
        database.commit()
    queued = report(lab.state_directory)["destinations"][0]["queued"]
    lab.restart(lab.destinations[1:])
    lab.pass_time()
    assert sorted(root.duration // 1000 for root in receiver.inferences()) == [500, 501, 700]
    assert len({root["npu.capture.id"] for root in receiver.roots()}) == 1
    assert lab.counts()["accepted"] == queued + 3 == len(receiver.spans())


def rows(lab):
    tables = ("files", "streams", "records", "queue")
    return [lab.state._db.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables]


def test_what_is_gone_is_forgotten_but_not_while_the_root_is_empty(lab, receiver):
    lab.restart(lab.destinations[1:])
    for start in range(5):
        lab.write("same.json", simple_profile(2, start * 10**4))
        lab.pass_time(5)
    lab.write("gone.json", simple_profile(1))
    lab.pass_time()
    lab.inbox.rename(away := lab.inbox.with_name("away"))
    lab.inbox.mkdir()
    lab.pass_time(40 * DAY, tick=DAY)
    assert rows(lab) == [2, 2, 3, 0]
    (away / "same.json").rename(lab.inbox / "same.json")
    lab.pass_time(4 * DAY, tick=DAY)
    assert (rows(lab), len(receiver.inferences())) == ([1, 1, 2, 0], 11)


def test_what_is_set_aside_is_bounded(lab, receiver):
    receiver.respond = lambda body: Reply(400 if b"wrong" in body else 200)
    lab.restart(lab.destinations[1:], max_queue_bytes=4000)
    for number in range(8):
        lab.write(f"wrong{number}.json", simple_profile(1))
        lab.pass_time(20, tick=5)
        lab.write(f"good{number}.json", simple_profile(1))
        lab.pass_time(120, tick=10)
    assert (lab.counts()["rejected"], lab.counts()["accepted"], rows(lab)[3] < 8) == (24, 24, True)
