"""A capture costs the same whatever lies beside it. Cost is counted in bytes read, not in time."""

import gzip
import io
import os
import random

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._formats.cursor import Cursor
from nputrace._input import siblings
from nputrace._input.source import ReadContext, Source, open_file
from nputrace._model.diagnostics import Diagnostics
from tests.support import ethosn, trinity, xcore
from tests.support.files import write_tree

MIB = 1 << 20
NOISE = random.Random(1).randbytes(MIB)
LOG = b"\n" + xcore.block().encode()


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, stored = [], Source.stored

    def counting(*arguments):
        sizes.append(len(block := stored(*arguments)))
        return block

    monkeypatch.setattr(Source, "stored", counting)
    return sizes


def read(content, cursor=None, thorough=False, **settings):
    source, diagnostics = Source(io.BytesIO(content), None, 0), Diagnostics("")
    records = registry.read(source, Settings(**settings), diagnostics, cursor, thorough=thorough)
    return len(list(records)), [diagnostic.code for diagnostic in diagnostics]


def test_a_file_that_is_binary_at_both_ends_is_searched_only_on_request(bytes_read):
    buried = NOISE * 4 + LOG + NOISE * 4
    assert read(buried) == (0, ["binary"])
    assert sum(bytes_read) < 5 * MIB
    assert read(NOISE + LOG + NOISE, thorough=True) == read(NOISE + LOG + NOISE, format="xcore")
    assert read(NOISE + LOG + NOISE, thorough=True) == (1, [])


@pytest.mark.parametrize(
    "content",
    [
        NOISE * 2 + LOG,
        NOISE[:5000] + LOG + NOISE[:5000],
        gzip.compress(NOISE + LOG, 1, mtime=0),
        LOG.decode().encode("utf-16"),
    ],
    ids=["after boot noise", "between noise", "compressed", "utf-16"],
)
def test_a_log_among_binary_noise_is_still_read(content):
    assert read(content) == (1, [])


@pytest.mark.slow
def test_a_log_with_a_marker_by_chance_is_not_read_again_until_it_has_a_profile(bytes_read):
    line = b"request served by task id 4711, node op_7\n"
    log, cursor = line * 80_000, Cursor()
    assert read(log, cursor) == (0, ["unknown-format"])
    bytes_read.clear()
    cursor = Cursor.load(cursor.dump([]))[0]
    assert read(log + line, cursor) == (0, ["unknown-format"])
    assert sum(bytes_read) < len(log)
    assert read(log + line + b"Task ID | Stream ID\n", cursor) == (0, ["not-exported"])


@pytest.mark.parametrize("name", ["camera.mp4", "excluded.txt"])
def test_an_ethosn_dump_opens_no_file_that_is_not_an_input(tmp_path, bytes_read, name):
    write_tree(tmp_path, {"dump.json": ethosn.dump(), name: NOISE})
    with open_file(tmp_path / "dump.json", ReadContext(lambda p: p.suffix == ".json")) as source:
        assert len(list(registry.read(source, Settings(), Diagnostics("")))) == 1
    assert sum(bytes_read) < MIB / 4


def test_a_directory_is_listed_once_for_all_its_dumps_until_it_changes(tmp_path, monkeypatch):
    def records(name):
        with open_file(tmp_path / name) as source:
            return len(list(registry.read(source, Settings(), Diagnostics(""))))

    write_tree(tmp_path, {f"{n}.json": trinity.dump() for n in range(3)})
    listings, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
    monkeypatch.setattr(siblings.time, "time_ns", lambda: 2**62)
    assert ([records(f"{n}.json") for n in range(3)], len(listings)) == ([1, 1, 1], 1)
    write_tree(tmp_path, {"model.tvn": trinity.tvn()})
    os.utime(tmp_path, (1, 1))
    assert records("0.json") == 2
