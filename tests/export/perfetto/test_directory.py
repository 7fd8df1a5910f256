"""The daemon's directory keeps its promises in Perfetto's own format too."""

from dataclasses import replace

import pytest

from nputrace._export.delivery import Verdict
from nputrace._export.directory import TraceDirectory
from nputrace._export.perfetto.encoder import PerfettoEncoder
from nputrace._export.perfetto.file import FORMAT, typical_window
from tests.export.perfetto.test_encoder import Loaded, definitions, written  # noqa: F401
from tests.support.trees import encoded, inference, span, traces_of


def send(directory, *traces, **options):
    [batch] = encoded(PerfettoEncoder("run.log"), traces)
    answer = TraceDirectory(directory, format="perfetto", **options).send(batch, "a", "id")
    assert answer.verdict is Verdict.ACCEPTED


def lengths(directory):
    slices = (one for path in directory.iterdir() for one in Loaded(path.read_bytes()).slices)
    return sorted(length for _, _, length, _ in slices)


def test_a_repeated_batch_is_written_once(tmp_path):
    first, second = traces_of(inference(5), inference(6))
    for trace in first, second, second:
        send(tmp_path, trace)
    assert ([path.name for path in tmp_path.iterdir()], lengths(tmp_path)) == (
        ["a.id.pftrace"],
        [5, 6],
    )


def test_a_write_that_is_torn_at_any_byte_is_completed_by_the_same_batch(tmp_path):
    first, second = traces_of(inference(5), inference(6))
    send(tmp_path, first)
    [path] = tmp_path.iterdir()
    start = len(written([first]))
    send(tmp_path, second)
    whole = path.read_bytes()
    for size in range(start, len(whole), 3):
        path.write_bytes(whole[:size])
        TraceDirectory(tmp_path, format="perfetto").repair()
        assert lengths(tmp_path) in ([5], [5, 6])
        send(tmp_path, second)
        assert path.read_bytes() == whole


def test_a_file_from_convert_is_not_taken_for_a_torn_one(tmp_path):
    (path := tmp_path / "a.pftrace").write_bytes(
        content := written(traces_of(inference(5))) + FORMAT.tail
    )
    TraceDirectory(tmp_path, format="perfetto").repair()
    assert path.read_bytes() == content


@pytest.mark.parametrize("roll_bytes", [1, 10**9])
def test_a_revision_removes_what_it_replaces_and_nothing_else(tmp_path, roll_bytes):
    large = inference(10**5, None, *[span(1)] * 5000)  # it takes several blocks
    before, old, after, new = traces_of(inference(5), large, inference(10**6), inference(7))
    send(tmp_path, before, old, after, roll_bytes=roll_bytes)
    send(tmp_path, replace(new, replaces=(old.link_to(0),)), roll_bytes=roll_bytes)
    assert lengths(tmp_path) == [5, 7, 10**6]
    with (tmp_path / "a.id.pftrace").open("rb") as file:
        assert typical_window(file) in (None, (new.start_unix_ns, new.start_unix_ns + 7))
