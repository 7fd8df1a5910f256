import pytest
from hypothesis import given

from nputrace._config import Settings
from nputrace._export.tracks import Tracks
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import UNIX_CLOCK, Record, Schedule, Tier
from nputrace._timeline import spool
from nputrace._timeline.traces import traces
from tests.support.trees import END_NS, ORIGIN, inference, received, span, traces_of, trees

NOW_NS = END_NS - 10**12


def test_only_missing_starts_are_invented():
    children = [span(10, 30), span(5), span(7, schedule=Schedule.PARALLEL), span(2)]
    [root] = received(traces_of(inference(100, 0, *children)))
    assert [(s.start - root.start, s["npu.timing"]) for s in root.children] == [
        (30, "measured"),
        (40, "placed"),
        (0, "placed"),
        (45, "placed"),
    ]


def test_a_derived_span_covers_its_children_and_says_how_busy_it_was():
    [root] = received(traces_of(inference(None, None, span(10, 500), span(10, 505), span(5, 595))))
    assert (root.duration, root["npu.timing"], root["npu.busy_ns"]) == (100, "derived", 20)
    [root] = received(traces_of(inference(None, None, span(10), span(5))))
    assert (root.duration, "npu.busy_ns" in root.attributes) == (15, False)


@pytest.mark.parametrize("length_ns", [-1, 10**17])
def test_an_impossible_time_costs_only_its_own_inference(length_ns):
    diagnostics = Diagnostics("capture")
    records = [Record(inference(n), str(n)) for n in (length_ns, 5)]
    assert [t.key for t in traces(records, ORIGIN, Settings(), diagnostics)] == ["5"]
    assert [d.code for d in diagnostics] == ["damaged"]


def test_untimed_inferences_end_at_the_files_time_with_the_summary_after_them():
    setup, summary = span(3, tier=Tier.SETUP), span(4, tier=Tier.SUMMARY)
    placed = traces_of(setup, inference(10), inference(20), summary)
    assert [trace.start_unix_ns - END_NS for trace in placed] == [-33, -30, -20, 0]


def test_untimed_traces_sit_beside_timed_ones():
    records = [
        Record(span(3, tier=Tier.SETUP), "a"),
        Record(inference(10, NOW_NS), "b", UNIX_CLOCK),
        Record(span(4, tier=Tier.SUMMARY), "c"),
    ]
    assert [trace.start_unix_ns - NOW_NS for trace in traces_of(*records)] == [-3, 0, 10]


def test_a_later_read_never_overlaps_an_earlier_one():
    [trace] = traces_of(inference(1000), origin=ORIGIN._replace(not_before_ns=END_NS - 1))
    assert trace.start_unix_ns == END_NS - 1


def test_a_file_from_1970_is_reported():
    diagnostics, origin = Diagnostics("capture"), ORIGIN._replace(modified_ns=10**9)
    [trace] = traces([Record(inference(5), "a")], origin, Settings(), diagnostics)
    assert trace.start_unix_ns > 1_700_000_000 * 10**9
    assert [d.code for d in diagnostics] == ["no-clock"]


@pytest.mark.parametrize("shared_bytes", [0, 10_000, 10**6])
def test_spilling_to_disk_changes_nothing(monkeypatch, shared_bytes):
    roots = [
        inference(100 + n, None, span(n, attributes={"n": n}), span(2, name=f"op {n // 2}"))
        for n in range(20)
    ]
    expected = traces_of(*roots)
    monkeypatch.setattr(spool, "_MAX_ITEM_BYTES", 10_000)
    monkeypatch.setattr(spool, "_MAX_SHARED_BYTES", shared_bytes)
    assert traces_of(*roots) == expected


def test_ids_are_repeatable_and_tell_equal_things_apart():
    def ids(**options):
        return [trace.trace_id for trace in traces_of(inference(0), inference(0), **options)]

    assert ids() == ids()
    elsewhere, board = ids(origin=ORIGIN._replace(stream="other")), ids(board="b")
    assert len({*ids(), *elsewhere, *board}) == 6


def test_full_hierarchy_groups_ops_by_their_hardware():
    ops = [span(1000, lane="cpu"), span(2000, lane="cpu"), span(4000, lane="gpu")]
    [root] = received(traces_of(inference(9000, None, *ops), full_hierarchy=True))
    assert [line.strip() for line in root.outline().splitlines()[1:]] == [
        "level: level (derived) 0+7",
        "subgraph: subgraph (derived) 0+3",
        "core: core (derived) 0+3",
        "op: a (~start) 0+1",
        "op: a (~start) 1+2",
        "subgraph: subgraph (derived) 3+4",
        "core: core (derived) 3+4",
        "op: a (~start) 3+4",
    ]


@given(trees())
def test_full_hierarchy_completes_every_op_and_changes_no_reported_length(tree):
    def reported(root):
        return [(s.name, s.duration) for s in root.walk() if s["npu.timing"] != "derived"]

    def lineages(node, above=()):
        yield (*above, node.tier)
        for child in node.children:
            yield from lineages(child, (*above, node.tier))

    [plain], [full] = received(traces_of(tree)), received(traces_of(tree, full_hierarchy=True))
    assert reported(full) == reported(plain)
    assert all(len(set(line)) == 5 for line in lineages(full) if line[-1] == "op")


@given(trees(), trees())
def test_spans_on_one_track_always_nest(first, second):
    tracks, intervals = Tracks(), []
    for trace in traces_of(Record(first, "a", "boot"), Record(second, "b", "boot")):
        rows = zip(tracks.assign(trace), trace.tree.starts_ns, trace.tree.durations_ns, strict=True)
        at = trace.start_unix_ns
        intervals += [
            (track.number, at + start, at + start + length) for track, start, length in rows
        ]
    assert not any(
        a == b and s1 < s2 < e1 < e2 for a, s1, e1 in intervals for b, s2, e2 in intervals
    )


def test_tracks_are_named_for_their_lanes_and_numbered_with_inferences_first():
    work = [span(50, lane="core0"), span(20, 0), span(20, 10)]
    tracks = Tracks()
    for trace in traces_of(span(5, tier=Tier.SETUP), inference(100, 0, *work)):
        tracks.assign(trace)
    assert sorted((track.number, track.name) for track in tracks.tracks) == [
        (1, "inferences"),
        (2, "core0 (starts inferred)"),
        (3, "overlap 1: inferences"),
        (101, "setup (starts inferred)"),
    ]
