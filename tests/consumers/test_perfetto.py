"""Perfetto's trace processor loads both of the formats that we write for it."""

import tarfile
from collections import Counter

import pytest

from nputrace._export.perfetto import packets
from nputrace._export.protobuf import integer, message
from tests.analysis.support import command
from tests.consumers import perfetto
from tests.export.perfetto.test_encoder import written
from tests.support import armnn, ascend, neuron, onnxruntime
from tests.support.files import write_tree
from tests.support.processes import nputrace
from tests.support.samples import SAMPLES
from tests.support.spans import decode
from tests.support.trees import inference, span, traces_of

pytestmark = pytest.mark.slow

#: The tracks as Perfetto's UI draws them.
TRACKS = """include perfetto module viz.summary.track_event;
    select cast(track_ids as int) as id, parent_id, name
    from _track_event_tracks_ordered_groups order by order_id"""


def spans_of(*arguments):
    return decode(command("convert", *arguments, "--to", "otlp-proto", "-o", "-").stdout_bytes)


def outline(tracks, parent=None, depth=0):
    for track, above, name in tracks:
        if above == parent:
            yield "  " * depth + name
            yield from outline(tracks, track, depth + 1)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    kernel = {"OpenClKernelTimer/0: add": [900.001]}
    awkward = {
        "a day later": neuron.report() + neuron.report(start=neuron.START_US + 86_000 * 10**6),
        "a year earlier": neuron.report() + neuron.report(start=neuron.START_US - 32 * 10**12),
        "overruns": armnn.profile(
            armnn.event("ClAdditionWorkload_Execute", [(1010, 0)], kernels=kernel),
            armnn.event("RefPadWorkload_Execute", [(1400, 95.001)]),
        ),
    }
    directory = write_tree(tmp_path_factory.mktemp("captures"), awkward)
    for name, sample in SAMPLES.items():
        write_tree(directory / name, sample())
    return directory


def test_chrome_json_holds_every_span_with_its_exact_length(captures, tmp_path):
    nputrace("convert", captures, "-o", trace := tmp_path / "trace.json.gz")
    [slices] = perfetto.query(trace, "select name, dur from slice")
    assert Counter(slices) == Counter((span.name, span.duration) for span in spans_of(captures))


def test_its_own_format_holds_every_span_at_its_unix_time_in_half_the_size(captures, tmp_path):
    nputrace("convert", captures, "-o", trace := tmp_path / "trace.pftrace")
    slices, counters = perfetto.query(
        trace, "select name, ts, dur from slice", "select name, unit from counter_track"
    )
    spans = spans_of(captures, "--layer-names")
    assert Counter(slices) == Counter((span.name, span.start, span.duration) for span in spans)
    assert {unit for _, unit in counters} >= {"ns", "bytes", "ratio", "%", "KB"}
    assert {("dram_read_bytes", "bytes"), ("sram_read_bytes", "bytes")} <= set(counters)
    assert 2 * trace.stat().st_size < len(nputrace("convert", captures, "-o", "-").stdout)


def test_ascends_bandwidths_are_counter_tracks(tmp_path):
    columns = {"aic_main_mem_read_bw(GB/s)": 812.5, "aic_l0c_read_bw_cube(GB/s)": 7.5}
    table = ascend.table([ascend.op_rows()[0] | columns | {"ub_write_bw": 4, "l1_read_bw": 0}])
    nputrace("convert", "-", "-o", trace := tmp_path / "trace.pftrace", input=table.encode())
    statement = """select name, value, ts from counter join counter_track t on t.id = track_id
                   where unit = 'GB/s'"""
    start_ns = ascend.EPOCH + 100_000
    peaks = {"aic_main_mem_read_bw_gb_s": 812.5, "aic_l0c_read_bw_cube_gb_s": 7.5, "ub_write_bw": 4}
    assert set(*perfetto.query(trace, statement)) == {
        *((name, value, start_ns) for name, value in peaks.items()),
        *((name, 0, start_ns + 120_500) for name in peaks),
    }


def test_tracks_nest_as_the_tiers_do(tmp_path):
    (log := tmp_path / "run.log").write_text(neuron.report())
    nputrace("convert", log, "--to", "perfetto", cwd=tmp_path)
    assert list(outline(*perfetto.query(tmp_path / "run.pftrace", TRACKS))) == [
        "neuron: run.log",
        "  inferences",
        "  latency",
        "  MDLA_5_0 (starts inferred)",
        "    MDLA_5_0 core0 (starts inferred)",
        "    MDLA_5_0 core1 (starts inferred)",
        "  setup (starts inferred)",
    ]


def test_spans_that_overlap_share_one_drawn_track(tmp_path):
    jobs = [span(50, start, span(9, start, lane="core"), lane="npu") for start in (0, 2, 4)]
    (trace := tmp_path / "trace").write_bytes(written(traces_of(inference(99, 0, *jobs))))
    tracks, lengths = perfetto.query(trace, TRACKS, "select dur from slice order by dur")
    assert list(outline(tracks))[1:] == ["  inferences", "  latency", "  npu", "    core"]
    assert lengths == [(9,)] * 3 + [(50,)] * 3 + [(99,)]


def test_after_a_system_trace_it_follows_that_traces_clock(tmp_path):
    [ours] = traces_of(inference(99))
    clocks = {6: 5000, 1: ours.start_unix_ns - 300}  # time since boot, and Unix time
    readings = [message(1, integer(1, clock) + integer(2, ns)) for clock, ns in clocks.items()]
    system = packets.packet(6, b"".join(readings) + integer(2, 6))
    write_tree(tmp_path, files := {"1-system.pftrace": system, "2-run7.pftrace": written([ours])})
    with tarfile.open(trace := tmp_path / "both.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for name in files:
            archive.add(tmp_path / name, name)
    assert perfetto.query(trace, "select ts, dur from slice") == [[(5300, 99)]]


@pytest.mark.parametrize("kind", ["chrome", "perfetto"])
def test_an_arrow_leads_from_each_launch_to_its_op(tmp_path, kind):
    flags = "--host-calls", "--to", kind, "-o", tmp_path / "trace"
    nputrace("convert", "-", *flags, input=ascend.timeline().encode())
    statement = """select a.name as launch, b.name as op from flow
                   join slice a on a.id = slice_out join slice b on b.id = slice_in order by b.ts"""
    pairs = [("aten::op0", "conv"), ("aten::op1", "relu"), ("aten::op2", "top")]
    [flows] = perfetto.query(tmp_path / "trace", statement)
    assert [(launch, layer.rpartition("/")[2]) for launch, layer in flows] == pairs * 2


def test_layer_names_change_only_the_names_and_the_ids(tmp_path):
    (profile := tmp_path / "profile.json").write_text(onnxruntime.profile())
    plain, named = spans_of(profile), spans_of(profile, "--layer-names")
    assert [span.attributes for span in named] == [span.attributes for span in plain]
    assert not {span.trace_id for span in named} & {span.trace_id for span in plain}
    layers = [(span["npu.op.name"], span.name) for span in named if span.tier == "op"]
    assert layers
    assert all(layer in name for layer, name in layers)


def test_it_reads_a_pftrace_that_the_daemon_extended_and_revised(tmp_path):
    log, traces = tmp_path / "run.log", tmp_path / ".traces"
    flags = "--chrome", traces, "--to", "perfetto", "--once", "--settle", "0"
    text = neuron.report() + neuron.report(start=neuron.START_US + 10**6)
    for end in text.rindex("MultiCore Overview (Driver Turnaround Time) - Summary") - 200, None:
        log.write_text(text[:end])
        nputrace("watch", tmp_path, *flags, "--unfinished-after", "0")
    [trace] = traces.glob("run.log.*.pftrace")
    slices, revisions = perfetto.query(
        trace,
        "select name, dur from slice",
        "select count(*) as n from args where key = 'debug.npu_revision'",
    )
    assert revisions != [(0,)]
    assert Counter(slices) == Counter((span.name, span.duration) for span in spans_of(log))
    assert "[own-output]" in nputrace("summary", trace).stderr


def test_it_reads_a_file_that_the_daemon_extended(tmp_path):
    log, traces = tmp_path / "run.log", tmp_path / ".traces"
    for start in (neuron.START_US, neuron.START_US + 10**6):
        with log.open("a") as file:
            file.write(neuron.report(start=start))
        nputrace("watch", tmp_path, "--chrome", traces, "--once", "--settle", "0")
    [trace] = traces.iterdir()
    slices, threads = perfetto.query(
        trace, "select name, dur from slice", "select name from thread where tid order by tid"
    )
    assert Counter(slices) == Counter((span.name, span.duration) for span in spans_of(log))
    assert [name for [name] in threads if name] == [
        "inferences",
        "MDLA_5_0 (starts inferred)",
        "MDLA_5_0 core0 (starts inferred)",
        "MDLA_5_0 core1 (starts inferred)",
        "setup (starts inferred)",
    ]
