"""The history and the decisions that release 0.1 wrote."""

import base64
import json
import lzma
import sqlite3
from contextlib import closing

import pytest

from tests.analysis.support import command
from tests.daemon.test_history import start
from tests.fixtures.released.make import fixture_of
from tests.fixtures.released.make_history import DECISIONS, NIGHTS_SEEN, TABLES, write_lab
from tests.support.history import TEMPLATE
from tests.support.old_states import old_schema

STORED = json.loads(lzma.decompress(fixture_of("e357b20.history").read_bytes()))
AT_FIRST = {("detector", "n15", 2, 0.2, True), ("pose", "n12", 4, 0.3, False)}
LATER = {*AT_FIRST, ("detector", "n19", 2, 0.1, False)}


def answer(*source):
    return json.loads(command("history", *source, "--json").stdout)


def outline(found):
    return {
        (*one["models"], one["first_run"], len(one["boards"]), round(one["change"], 2), accepted)
        for one in found["changes"]
        for accepted in [one["accepted"]]
    }


@pytest.fixture
def state(tmp_path):
    (directory := tmp_path / "released").mkdir()
    with closing(sqlite3.connect(directory / "state.sqlite")) as db:
        db.executescript(old_schema(4))
        for table in TABLES:
            db.execute(f"DELETE FROM {table}")
            for row in STORED["rows"][table]:
                cells = [base64.b64decode(c[0]) if isinstance(c, list) else c for c in row]
                db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", cells)
        db.commit()
    (directory / DECISIONS).write_text(STORED["state"]["decisions"])
    return directory


def test_a_state_keeps_its_runs_ids_and_decisions_and_a_later_step_alerts(lab, state):
    found = answer("--state", state)
    assert outline(found) == AT_FIRST
    assert [len(one["runs"]) for one in found["series"]] == [NIGHTS_SEEN] * 9
    lab.state_directory = state
    write_lab(lab.inbox, range(NIGHTS_SEEN, 24))
    start(lab)
    found = answer("--state", state)
    assert outline(found) == LATER  # and none where LiteRT's latency has become the tool's own
    assert {one["id"] for one in STORED["state"]["changes"]} < {c["id"] for c in found["changes"]}
    assert all(one["ops"] for one in found["changes"])
    lite = next(one["runs"] for one in found["series"] if one["format"] == "litert")
    assert (len(lite), lite[-1]["typical_ns"] > 1.2 * lite[0]["typical_ns"]) == (24, True)


@pytest.mark.slow
def test_a_tree_keeps_its_decisions_and_they_can_be_undone(tmp_path):
    write_lab(tmp_path, range(24))
    (tmp_path / DECISIONS).write_text(STORED["in"]["decisions"])
    source = tmp_path, "--path-template", TEMPLATE
    found = answer(*source)
    assert outline(found) == LATER
    [accepted] = [one["id"] for one in found["changes"] if one["accepted"]]
    command("history", *source, "--undo", accepted)
    assert not any(one["accepted"] for one in answer(*source)["changes"])
