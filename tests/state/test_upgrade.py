"""State that each release wrote: its queue is delivered, and only what is new goes out."""

import base64
import json
import lzma
import re
import sqlite3
from contextlib import closing

import pytest

from nputrace._formats.discovery import find_captures
from nputrace._state.schema import SCHEMA, VERSION
from nputrace._state.status import report
from nputrace._state.upgrade.migrations import migrate
from tests.analysis.support import summaries
from tests.fixtures.released.make import INBOX, SCHEMA_VERSIONS, fixture_of
from tests.support.armnn import simple_profile
from tests.support.files import write_tree
from tests.support.old_states import old_schema, stored_dump

STATES = {
    f"{name} of {commit}": stored | {"version": version}
    for commit, version in SCHEMA_VERSIONS.items()
    for name, stored in json.loads(lzma.decompress(fixture_of(commit).read_bytes())).items()
}


def definitions(db):
    """Return each table's and index's SQL, without comments, quotes or spacing."""
    rows = db.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL")
    return {name: re.sub(r'--.*|[\s"]', "", sql) for name, sql in rows}


@pytest.mark.parametrize("version", range(1, VERSION))
def test_the_migrations_arrive_at_the_current_schema(version):
    with closing(sqlite3.connect(":memory:")) as new, closing(sqlite3.connect(":memory:")) as old:
        new.executescript(SCHEMA)
        old.executescript(stored_dump(version))
        migrate(old, version)
        assert old.execute("PRAGMA user_version").fetchone() == (VERSION,)
        assert definitions(old) == definitions(new)
        for query in ("SELECT * FROM readers", "SELECT * FROM assessment"):
            assert old.execute(query).fetchall() == new.execute(query).fetchall()


def upgrade(lab, stored):
    """Start the daemon on the files and the state that the release left."""

    def cell(value):
        if not isinstance(value, list):
            return value
        return base64.b64decode(value[0]).replace(INBOX, bytes(lab.inbox))

    [found] = find_captures(str(write_tree(lab.inbox, stored["before"])), print)
    lab.state_directory = lab.state_directory.with_name("released")
    lab.state_directory.mkdir()
    with closing(sqlite3.connect(lab.state_directory / "state.sqlite")) as db:
        db.executescript(old_schema(stored["version"]))
        for table, rows in stored["rows"].items():
            db.execute(f"DELETE FROM {table}")
            for row in rows:
                marks = ",".join("?" * len(row))
                db.execute(f"INSERT INTO {table} VALUES ({marks})", list(map(cell, row)))
        db.execute("UPDATE files SET version = ?", [str(found.version)])  # its inode and times
        db.commit()
    lab.restart(lab.destinations[1:])


def write(lab, files):
    for name, content in files.items():
        lab.write(name, content)
    lab.pass_time(15, tick=3)


def sent_since(receiver, stored):
    """The revision of each inference that followed the queue."""
    assert [span.span_id for span in receiver.spans()][: len(stored["queued"])] == stored["queued"]
    roots = [root for root in receiver.inferences() if root.span_id not in stored["queued"]]
    return [root.attributes.get("npu.revision", 0) for root in roots]


@pytest.mark.parametrize("name", STATES)
def test_a_touched_file_sends_nothing_and_then_grows(lab, receiver, name):
    upgrade(lab, stored := STATES[name])
    write(lab, stored["before"])
    assert [span.span_id for span in receiver.spans()] == stored["queued"]
    [backfilled] = lab.state.history.captures()
    assert lab.state.history.capture_stats(backfilled.number)
    write(lab, stored["after"])
    assert sent_since(receiver, stored) == stored["added"]
    [grown] = lab.state.history.captures()
    assert grown.inferences == sum(one["inferences"] for one in summaries(lab.inbox))


@pytest.mark.parametrize("name", STATES)
def test_a_grown_file_sends_only_what_is_new(lab, receiver, name):
    upgrade(lab, stored := STATES[name])
    write(lab, stored["after"])
    assert sent_since(receiver, stored) == stored["added"] != []
    assert len({root["npu.capture.id"] for root in receiver.roots()}) == 1
    assert lab.counts()["accepted"] == len(receiver.spans())


@pytest.mark.parametrize("version", [3, 4])
def test_a_file_that_an_old_release_did_not_recognise_is_read_again_once(lab, receiver, version):
    lab.write("known_now.json", simple_profile(1))
    lab.write("still_unknown.txt", "nothing to see")
    lab.state_directory = lab.state_directory.with_name("released")
    lab.state_directory.mkdir()
    with closing(sqlite3.connect(lab.state_directory / "state.sqlite")) as db:
        db.executescript(old_schema(version))
        cause = "no known profile was found in it; see"
        for found in find_captures(str(lab.inbox), print):
            db.execute(
                """INSERT INTO files (path, destination, version, finished, problem)
                   VALUES (?, 'otlp', ?, 1, ?)""",
                (found.path.encode(), str(found.version), f"file: error: {cause} [unknown-format]"),
            )
        if version == 4:
            db.execute("UPDATE files SET problem = ?, code = 'unknown-format'", [cause])
        db.commit()
    reads = []
    for _ in range(2):
        lab.restart(lab.destinations[1:])
        lab.pass_time(15, tick=3)
        reads.append(+lab.daemon.health.reads)
    assert reads == [{"exported": 1, "unrecognised": 1}, {}]
    assert len(receiver.inferences()) == 1


def failures_stored_as_text(directory, problems):
    with closing(sqlite3.connect(directory / "state.sqlite")) as db:
        db.executescript(old_schema(3))
        statement = "INSERT INTO files VALUES (?, 'otlp', '1 2 3 4', 0, NULL, NULL, NULL, ?, NULL)"
        db.executemany(statement, problems.items())
        db.commit()
    return [(failure["code"], failure["cause"]) for failure in report(directory)["failed"]]


def test_a_failure_that_was_stored_as_text_becomes_fields(tmp_path):
    problems = {
        b"/in/a": "a:7: error: row [3] says: error: x; copy it again [cut-short]",
        b"/in/b": "of no known shape",
        b"/in/c": None,
    }
    assert failures_stored_as_text(tmp_path, problems) == [
        ("cut-short", "row [3] says: error: x; copy it again"),
        ("internal", "of no known shape"),
    ]


def test_a_name_that_looks_like_a_message_does_not_garble_the_cause(lab, tmp_path):
    name = "a: error: b: error: c"
    for each in (name, "plain"):
        lab.write(each, simple_profile(1)[:500])
    lab.pass_time()
    odd, plain = lab.status()["failed"]
    assert (odd["code"], odd["cause"]) == ("cut-short", plain["cause"])
    stored = {f"/in/{name}".encode(): f"{name}:2: error: it says: error: x; mend it [damaged]"}
    assert failures_stored_as_text(tmp_path, stored) == [("damaged", "it says: error: x; mend it")]
