"""Perfetto's own message definitions are the oracle for our hand-made packets."""

import io
import zlib
from array import array
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nputrace._config import Settings
from nputrace._export import protobuf
from nputrace._export.labels import constant_attributes, named_by_layer, span_name
from nputrace._export.otlp.encoder import OtlpEncoder
from nputrace._export.perfetto import file, packets
from nputrace._export.perfetto.encoder import PerfettoEncoder
from nputrace._formats import registry
from nputrace._model import compression, hints
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import RawSpan, Record, Tier, Timing, shared_op
from nputrace._model.trees import RowAttributes, leaves
from nputrace._pipeline.parenting import BytesByTrace
from nputrace._pipeline.stages import run_stages
from tests.support import onnxruntime
from tests.support.processes import invoke, need
from tests.support.samples import SAMPLES, opened
from tests.support.trees import DOUBLES, ORIGIN, VALUES, encoded, inference, span, traces_of, trees

HINTS = hints.FormatHints(
    counters=(hints.Counter("busy", "%"), hints.Counter("heap", "bytes", is_level=True))
)


@pytest.fixture(autouse=True)
def definitions():
    need(find_spec("perfetto"), "Perfetto")


def written(traces, encoder=None):
    batches = encoded(encoder or PerfettoEncoder("run.log"), traces)
    return file.HEAD + b"".join(batch.body for batch in batches)


def packets_in(content):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    trace = Trace.FromString(content)
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    for packet in trace.packet:
        inner = packet.compressed_packets
        yield from packets_in(zlib.decompress(inner)) if inner else [packet]


def value_of(argument):
    if kind := argument.WhichOneof("value"):
        return getattr(argument, kind)
    entries = {entry.name: value_of(entry) for entry in argument.dict_entries}
    return entries or tuple(map(value_of, argument.array_values))


class Loaded:
    """Sorts and pairs events as the trace processor does."""

    def __init__(self, content):
        self.tracks, self.slices, self.samples = {}, [], defaultdict(list)
        events, open_slices = [], defaultdict(list)
        for packet in packets_in(content):
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert self.tracks.setdefault(track.uuid, track) == track
            elif packet.HasField("track_event"):
                assert (
                    packet.track_event.track_uuid in self.tracks,
                    packet.timestamp_clock_id,
                ) == (True, 1)
                events.append((packet.timestamp, packet.track_event))
        for time_ns, event in sorted(events, key=lambda pair: pair[0]):
            stack = open_slices[event.track_uuid]
            if event.type == event.TYPE_COUNTER:
                name = self.tracks[event.track_uuid].name
                self.samples[name].append((time_ns, event.double_counter_value))
            elif event.type == event.TYPE_SLICE_BEGIN:
                stack.append((time_ns, event))
            else:
                start_ns, begin = (time_ns, event) if event.name else stack.pop()
                arguments = {a.name: value_of(a) for a in begin.debug_annotations}
                self.slices.append((begin.name, start_ns, time_ns - start_ns, arguments))
        assert not any(open_slices.values())

    def samples_from_the_start(self, name):
        origin_ns = self.samples["latency"][0][0]
        return [(time_ns - origin_ns, value) for time_ns, value in self.samples[name]]


@given(st.lists(st.integers(2**56, 2**63 - 1), max_size=5), st.sampled_from([1, 300]))
def test_stamps_are_what_encoding_each_time_alone_gives(times, repeats):
    rest = packets.stamps([2**60])[0][10:]
    assert (
        packets.stamps(times * repeats) == [protobuf.integer(8, t) + rest for t in times] * repeats
    )


@given(
    st.lists(st.none() | st.integers(0, 2**63 - 1))
    | st.lists(st.none() | st.text(max_size=200))
    | st.lists(st.none() | VALUES)
    | st.lists(DOUBLES).map(partial(array, "d"))
)
def test_a_column_of_arguments_is_what_encoding_each_alone_gives(column):
    expected = [packets.argument("a", value) for value in column]
    assert protobuf.pair_columns(packets.argument, {"a": column}) == [expected]


def without_memos(tree):
    shape, attributes = replace(tree.shape, memo={}), RowAttributes(tree.attributes)
    return replace(tree, shape=shape, attributes=attributes)


@pytest.mark.parametrize("layer_names", [False, True])
def test_a_shared_shape_gives_the_same_bytes_as_a_new_one(tmp_path, layer_names):
    settings, diagnostics = Settings(layer_names=layer_names), Diagnostics("run.log")
    with opened(SAMPLES["rknn"](12), tmp_path) as capture:
        records = registry.read(capture, settings, diagnostics)
        traces = list(run_stages(records, ORIGIN, settings, diagnostics, BytesByTrace()))
    plain = [replace(trace, tree=without_memos(trace.tree)) for trace in traces]
    assert traces[-1].tree.shape is traces[-2].tree.shape
    assert written(traces) == written(plain)
    assert encoded(OtlpEncoder(), traces) == encoded(OtlpEncoder(), plain)
    samples = Loaded(written(traces)).samples
    assert sum(value > 0 for _, value in samples["rw_kb"]) >= 6


@given(st.lists(trees(), min_size=1, max_size=2))
def test_every_span_keeps_its_name_times_and_attributes(roots):
    expected, traces = [], traces_of(*roots)
    for trace in traces:
        tree = trace.tree
        for row, op in enumerate(tree.ops):
            attributes = {**constant_attributes(op), **tree.attributes_of(row)}
            if not row:
                attributes |= {**dict(trace.resource), "trace_id": trace.trace_id.hex()}
            start_ns = trace.start_unix_ns + tree.starts_ns[row]
            expected.append((span_name(op), start_ns, tree.durations_ns[row], attributes))
    assert Counter(map(repr, Loaded(written(traces)).slices)) == Counter(map(repr, expected))


def table(starts, durations, **counters):
    return leaves([shared_op("a", Tier.OP)] * len(starts), durations, starts, counters)


@pytest.mark.parametrize("form", ["columns", "spans", "constant"])
def test_a_counter_holds_while_its_op_runs_and_a_level_holds_after_it(form):
    busy, heap = array("d", [5, 7, 9, 0, 3]), [100, None, "n/a", 0, 300]
    ops = table([0, 10, 25, 30, 40], [10, 10, 0, 10, 5], busy=busy, heap=heap, other=busy)
    if form == "spans":
        ops = list(ops)
    elif form == "constant":
        ops = [
            RawSpan(shared_op("a", Tier.OP, attributes=s.attributes), s.duration_ns, s.start_ns)
            for s in ops
        ]
    [trace] = traces_of(RawSpan(shared_op("inference", Tier.INFERENCE), 50, 0, ops))
    loaded = Loaded(written([replace(trace, hints=HINTS)]))
    assert {name: loaded.samples_from_the_start(name) for name in loaded.samples} == {
        "latency": [(0, 50)],
        "busy": [(0, 5), (10, 7), (20, 0), (40, 3), (45, 0)],
        "heap": [(10, 100), (40, 0), (45, 300)],
    }
    counters = {t.name: t.counter for t in loaded.tracks.values() if t.HasField("counter")}
    assert (counters["busy"].unit_name, counters["heap"].unit, counters["latency"].unit) == (
        "%",
        3,
        1,
    )
    assert [arguments["busy"] for *_, arguments in loaded.slices if "busy" in arguments] == list(
        busy
    )


def test_only_single_inferences_have_a_latency():
    mean = span(7, tier=Tier.INFERENCE, timing=Timing.AVERAGED)
    whole = span(8, tier=Tier.INFERENCE, attributes={"npu.inference.synthetic": True})
    failed = Record(inference(9), "failed", error="aborted")
    traces = traces_of(span(5, tier=Tier.SETUP), inference(6), mean, whole, failed)
    assert [value for _, value in Loaded(written(traces)).samples["latency"]] == [6]


def test_each_batch_is_a_whole_trace_and_a_later_encoder_continues_its_tracks():
    def on_a_core():
        return inference(9, None, span(8, None, span(7, lane="core"), lane="npu", tier=Tier.LEVEL))

    first, second = traces_of(on_a_core(), on_a_core())
    before = Loaded(written([first], encoder := PerfettoEncoder("run.log")))
    for later in encoder, PerfettoEncoder("run.log", encoder.memo()):
        assert Loaded(written([second], later)).tracks == before.tracks


def test_a_large_trace_is_deflated_in_blocks():
    [trace] = traces_of(inference(10**6, None, *[span(3)] * 9000))
    content = written([trace])
    assert sum(p.synchronization_marker.startswith(b"trace") for p in packets_in(content)) > 2
    assert len(Loaded(content).slices) == 9001


def test_the_packets_do_not_depend_on_the_compressor(monkeypatch):
    traces = traces_of(*[inference(10**6, None, *[span(3)] * 1500)] * 2)
    usual = list(packets_in(written(traces)))
    monkeypatch.setattr(compression, "zlib", zlib)
    assert list(packets_in(written(traces))) == usual


def test_the_typical_window_is_the_median_inference():
    traces = traces_of(span(9000, tier=Tier.SETUP), *map(inference, (90, 12, 10, 11)))
    start_ns = traces[-1].start_unix_ns
    assert file.typical_window(io.BytesIO(written(traces))) == (start_ns, start_ns + 11)
    assert file.typical_window(io.BytesIO(written(traces[:1]))) is None


@pytest.mark.parametrize(
    ("name", "layer", "expected"),
    [
        ("MatMul", "/encoder/layer.0/query/MatMul", "/encoder/layer.0/query/MatMul"),
        ("Conv", "stem", "Conv stem"),
        ("conv1", "conv1", "conv1"),
        ("Add", "x" * 99 + "/add_7", "…" + "x" * 57 + "/add_7"),
        ("Add", "add/" + "x" * 99, "Add …" + "x" * 59),
    ],
)
def test_a_name_shows_both_layer_and_type(name, layer, expected):
    op = shared_op(name, Tier.OP, attributes={"npu.op.name": layer})
    assert (
        span_name(named_by_layer(op)) == span_name(named_by_layer(named_by_layer(op))) == expected
    )


def test_a_timestamp_centuries_from_the_others_is_laid_beside_them(tmp_path):
    runs = [*onnxruntime.run(), *onnxruntime.run(2**53)]
    flags = "-o", tmp_path / "a.pftrace"
    done = invoke("convert", "-", *flags, input=onnxruntime.profile(*runs).encode())
    assert (done.returncode, "2 inferences" in done.stderr) == (0, True)
