import json
import os
from decimal import Decimal

from hypothesis import given

from nputrace._export.chrome.encoder import TAIL, ChromeEncoder, beginning
from nputrace._export.delivery import Verdict
from nputrace._export.directory import TraceDirectory
from nputrace._model.records import UNIX_CLOCK, Record
from tests.support.trees import END_NS, encoded, inference, received, span, traces_of, trees


def slices(text):
    """Each slice's name, Unix start and length in nanoseconds."""
    events = json.loads(text, parse_float=Decimal)["traceEvents"]
    bases = {e["pid"]: e["args"]["base_unix_ns"] for e in events if e["name"] == "process_name"}
    complete = [event for event in events if event["ph"] == "X"]
    assert all(0 <= event["ts"] < 2 * 86_400e6 for event in complete)
    return [(e["name"], bases[e["pid"]] + e["ts"] * 1000, e["dur"] * 1000) for e in complete]


def document(placed):
    return beginning(b"".join(b.body for b in encoded(ChromeEncoder("title"), placed))) + TAIL


@given(trees())
def test_chrome_and_otlp_hold_the_same_spans(tree):
    placed = traces_of(tree)
    spans, text = list(received(placed)[0].walk()), document(placed)
    assert slices(text) == [(s.name, s.start, s.duration) for s in spans]
    arguments = [e["args"] for e in json.loads(text)["traceEvents"] if e["ph"] == "X"]
    assert arguments[0].pop("trace_id") == spans[0].trace_id
    assert arguments == [s.attributes for s in spans]


def test_times_far_from_the_base_get_a_base_of_their_own():
    starts = [END_NS, END_NS - 1, END_NS + 10**17 + 1]
    records = [Record(inference(1, start), str(start), UNIX_CLOCK) for start in starts]
    assert [start for _, start, _ in slices(document(traces_of(*records)))] == starts


def batches(count):
    encoder = ChromeEncoder("title")
    placed = traces_of(*(inference(n + 1, None, span(1)) for n in range(count)))
    return [encoded(encoder, [trace])[0] for trace in placed]


def counts(directory):
    return sorted(len(slices(path.read_text())) for path in directory.iterdir())


def test_a_file_grows_in_place_and_a_repeated_batch_is_written_once(tmp_path):
    first, second = batches(2)
    destination = TraceDirectory(tmp_path)
    destination.send(first, "../a/b.log", "id")
    [path] = tmp_path.iterdir()
    inode = path.stat().st_ino
    for _ in range(2):
        assert destination.send(second, "../a/b.log", "id").verdict is Verdict.ACCEPTED
    assert (counts(tmp_path), path.stat().st_ino) == ([4], inode)


def test_files_roll_at_their_size(tmp_path):
    for batch in batches(5):
        TraceDirectory(tmp_path, roll_bytes=int(len(batch.body) * 2.5)).send(batch, "a", "id")
    assert counts(tmp_path) == [2, 4, 4]


def test_a_file_that_someone_changed_is_left_alone(tmp_path):
    first, second = batches(2)
    TraceDirectory(tmp_path).send(first, "a", "id")
    [path] = tmp_path.iterdir()
    path.write_text(edited := json.dumps(json.loads(path.read_text())))
    TraceDirectory(tmp_path).send(second, "a", "id")
    assert (path.read_text(), counts(tmp_path)) == (edited, [2, 2])


def test_a_failed_write_leaves_valid_json(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    first, second = batches(2)
    TraceDirectory(tmp_path).send(first, "a", "id")
    monkeypatch.setattr(os, "fsync", full)
    answer = TraceDirectory(tmp_path).send(second, "a", "id")
    assert (answer.verdict, counts(tmp_path)) == (Verdict.BLOCKED, [2])


def test_the_cap_deletes_only_our_oldest_files(tmp_path):
    [batch] = batches(1)
    theirs = tmp_path / "theirs.perfetto.json"
    theirs.write_text("[]")
    os.utime(theirs, (0, 0))
    (tmp_path / "latest.perfetto.json").symlink_to("a deleted trace")
    destination = TraceDirectory(tmp_path, max_bytes=int(len(batch.body) * 2.9))
    for age, title in enumerate("abcd", 1):
        assert destination.send(batch, title, "id").verdict is Verdict.ACCEPTED
        os.utime(tmp_path / f"{title}.id.perfetto.json", (age, age))
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == ["c", "d", "l", "t"]
