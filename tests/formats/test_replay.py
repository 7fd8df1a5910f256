"""Replaying changes nothing: the ordinary readers are the oracle, on sound and on damaged files."""

import json
import random
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import nputrace
from nputrace._config import Settings
from nputrace._export.chrome.encoder import ChromeEncoder
from nputrace._export.otlp.encoder import OtlpEncoder
from nputrace._export.perfetto.encoder import PerfettoEncoder
from nputrace._export.tables import TableEncoder, as_csv
from nputrace._formats.ascend import timeline
from nputrace._formats.chrome import records as chrome_records
from nputrace._formats.common import repeated_events, replay
from nputrace._formats.common.repeated_rows import RepeatedRows
from nputrace._formats.onnxruntime import records as onnxruntime_records
from nputrace._input import source
from nputrace._input.json_stream import JsonText
from nputrace._input.lines import LookAhead
from nputrace._pipeline.reading import Reading
from tests.support import realistic

MODEL = realistic.model(ops=14)


@pytest.fixture(autouse=True)
def small_files_count_as_large(monkeypatch):
    monkeypatch.setattr(repeated_events, "_SMALL_CHARS", 500)
    monkeypatch.setattr(timeline, "_SKIM_FROM_BYTES", 0)
    monkeypatch.setattr(source, "_BLOCK_BYTES", 12_000)


@contextmanager
def ordinary_readers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LookAhead, "peek", lambda *_: None)
        patch.setattr(JsonText, "peek", lambda *_: None)
        patch.setattr(replay.ModelCache, "get", lambda *_: None)
        yield


def read(path, **options):
    diagnostics = []
    reading = Reading((str(path),), Settings(**options), diagnostics.append)
    return [trace for one in reading.inputs for trace in reading.traces(one)], diagnostics


def output(path, **options):
    traces, diagnostics = read(path, **options)
    encoded = []
    viewers = ChromeEncoder("capture"), PerfettoEncoder("capture")
    for encoder in (OtlpEncoder(), *viewers, TableEncoder("capture", as_csv)):
        batches = [*(batch for trace in traces for batch in encoder.add(trace)), *encoder.flush()]
        encoded.append(b"".join(batch.body for batch in batches))
    return [trace.key for trace in traces], list(map(str, diagnostics)), encoded


def count_replayed(traces):
    """Replayed inferences of one model share one object for their constant attributes."""
    uses = Counter(id(trace.tree.attributes) for trace in traces)
    return sum(count for count in uses.values() if count > 1)


def assert_unchanged_by_replay(path, **options):
    with ordinary_readers():
        expected = output(path, **options)
    assert output(path, **options) == expected


def capture(tmp_path, writer, inferences=12, models=(MODEL,)):
    return realistic.write(tmp_path / "capture", writer, realistic.inferences(models, inferences))


@pytest.mark.parametrize("writer", realistic.WRITERS)
@pytest.mark.parametrize("full_hierarchy", [False, True])
def test_a_sound_capture(tmp_path, writer, full_hierarchy):
    path = capture(tmp_path, writer)
    assert_unchanged_by_replay(path, full_hierarchy=full_hierarchy)
    assert read(path)[1] == []


@pytest.mark.parametrize("writer", realistic.WRITERS)
def test_the_summary(tmp_path, writer):
    path = capture(tmp_path, writer)
    with ordinary_readers():
        expected = nputrace.summary(path)
    assert nputrace.summary(path) == expected


@pytest.mark.parametrize("writer", ["rknn", "onnxruntime", "pytorch", "armnn", "ethosn", "neuron"])
def test_later_inferences_are_replayed_even_across_files(tmp_path, writer):
    path = capture(tmp_path, writer)
    first, second = ([t for t in read(path)[0] if t.tier == "inference"] for _ in range(2))
    assert first[-2].tree.attributes is first[-3].tree.attributes
    if writer not in ("pytorch", "ethosn"):  # these two learn their events anew in each file
        assert second[0].tree.attributes is first[-2].tree.attributes


@pytest.mark.parametrize("writer", ["rknn", "qnn", "onnxruntime", "pytorch", "ethosn"])
def test_models_in_turn(tmp_path, writer):
    models = [MODEL, realistic.model(14, tokens=256), realistic.model(13, "finch")]
    assert_unchanged_by_replay(capture(tmp_path, writer, 24, models))


def test_a_decoder_is_replayed_although_its_shapes_grow(tmp_path):
    models = [realistic.model(12, tokens=length) for length in range(1, 13)]
    assert_replayed_alike(capture(tmp_path, "onnxruntime", len(models), models))


def edited(tmp_path, writer, edit, inferences=30):
    path = capture(tmp_path, writer, inferences)
    path.write_text(edit(path.read_text()), encoding="utf-8")
    return path


def assert_replayed_alike(path):
    assert_unchanged_by_replay(path)
    inferences = [trace for trace in read(path)[0] if trace.tier == "inference"]
    assert count_replayed(inferences) > len(inferences) / 2


def each_event(replace):
    """An edit that puts a list of events in place of each event of a JSON capture."""

    def edit(text):
        document = json.loads(text)
        events = document["traceEvents"] if isinstance(document, dict) else document
        events[:] = [new for event in events for new in replace(event)]
        return json.dumps(document, indent=1)

    return edit


@pytest.mark.parametrize("text", ['{"batch":8,"n":1}', ":8,", '{"batch": 8}', "注意", "é"])
def test_text_in_an_argument_stays_as_it_is(tmp_path, text):
    def with_text(event):
        more = {"note": text, "notes": [text, text]} if event["name"] == "aten::mul" else {}
        return [event | {"args": event["args"] | more}]

    assert_replayed_alike(edited(tmp_path, "pytorch", each_event(with_text)))


def test_an_op_is_a_level_only_in_the_steps_in_which_it_mostly_waits(tmp_path):
    rng = random.Random(0)

    def with_wait(event):
        if event["name"] != "aten::softmax":
            return [event]
        length_us = round(event["dur"] * rng.choice([0.7, 0.95]), 3)
        return [event, event | {"name": "aclrtSynchronizeStream", "dur": length_us}]

    path = edited(tmp_path, "pytorch", each_event(with_wait))
    assert_unchanged_by_replay(path)
    ops = {op for trace in read(path)[0] for op in trace.tree.ops}
    assert {op.tier for op in ops if op.name == "aten::softmax"} == {"op", "level"}


@pytest.mark.parametrize("at_the_end", [False, True])
def test_memory_events_do_not_stop_replay(tmp_path, at_the_end):
    def edit(text):
        events = (document := json.loads(text))["traceEvents"]
        memory = {"ph": "i", "name": "[memory]", "pid": 811, "tid": 811}
        events += [
            memory | {"ts": event["ts"], "args": {"Total Allocated": n, "Bytes": -64}}
            for n, event in enumerate(events)
        ]
        events.sort(key=lambda event: 0 if at_the_end else event["ts"])
        return json.dumps(document)

    assert_replayed_alike(path := edited(tmp_path, "pytorch", edit))
    assert all(trace.about["npu.peak_memory_bytes"] for trace in read(path)[0])


@pytest.mark.parametrize("ops", [12, 13, 14])
def test_onnxruntime_with_fences_around_its_nodes(tmp_path, ops):
    def with_fences(event):
        if event["cat"] != "Node":
            return [event]
        before, after = (
            event | {"name": event["name"].replace("kernel_time", side), "dur": 0, "args": {}}
            for side in ("fence_before", "fence_after")
        )
        return [before, event, after]

    path = capture(tmp_path, "onnxruntime", models=[realistic.model(ops)])
    path.write_text(each_event(with_fences)(path.read_text()))
    assert_replayed_alike(path)


def test_onnxruntime_gains_and_loses_arguments(tmp_path):
    def with_more(event):
        more = {"mem_spilt": str(event["ts"] % 3), 'a "b"' if event["ts"] > last else "b": 1}
        return [event | {"args": event["args"] | more}] if event["ts"] > last // 2 else [event]

    path = capture(tmp_path, "onnxruntime", 40)
    last = json.loads(path.read_text())[-40]["ts"]
    path.write_text(each_event(with_more)(path.read_text()))
    assert_replayed_alike(path)


def test_an_onnxruntime_counter_beyond_64_bits_is_not_rounded(tmp_path):
    def with_huge(event):
        return [event | {"args": event["args"] | {"mem_held": 2**64 + 1}}]

    assert_replayed_alike(edited(tmp_path, "onnxruntime", each_event(with_huge)))


@pytest.mark.parametrize("late_us", [0, 1])
def test_frames_that_outlast_their_step(tmp_path, late_us):
    def with_frame(event):
        if not event["name"].startswith("ProfilerStep"):
            return [event]
        times = {"ts": round(event["ts"] + late_us, 3), "dur": round(event["dur"] + 5, 3)}
        return [event, event | times | {"cat": "python_function", "name": "profiler.py: step"}]

    assert_unchanged_by_replay(edited(tmp_path, "pytorch", each_event(with_frame)))


def test_onnxruntime_is_read_without_msgspec(tmp_path, monkeypatch):
    expected = output(path := capture(tmp_path, "onnxruntime"))
    monkeypatch.setattr(onnxruntime_records, "_CAN_REPLAY", False)
    monkeypatch.setitem(sys.modules, "nputrace._formats.onnxruntime.repeated", None)
    assert output(path) == expected


def test_rows_whose_numbers_are_padded_on_the_left(tmp_path):
    def edit(text):
        return re.sub(r"(/\d+ +)(\d+) +", lambda row: f"{row[1].rstrip()}{row[2]:>12} ", text)

    assert_replayed_alike(edited(tmp_path, "rknn", edit))


@pytest.mark.parametrize("writer", ["rknn", "qnn"])
def test_more_models_in_turn_than_are_tried_first(tmp_path, writer, monkeypatch):
    models = [realistic.model(5, f"model{n}") for n in range(18)]
    path = capture(tmp_path, writer, 18 * 7, models)
    assert_unchanged_by_replay(path)
    found, after = [], RepeatedRows.after

    def spy(*arguments, **options):
        found.append(after(*arguments, **options))
        return found[-1]

    monkeypatch.setattr(RepeatedRows, "after", spy)
    read(path)
    assert sum(map(bool, found)) >= 18 * 5


def test_ethosn_counters_and_labels_among_the_intervals(tmp_path):
    def with_samples(entry):
        at = {"timestamp": entry["timestamp"], "id": 7}
        counter = at | {"type": "CounterSample", "counter_name": "Reads", "counter_value": 4}
        label = entry | at | {"type": "TimelineEventInstant", "metadata": {"label": "abc"}}
        return [entry, counter, label] if entry["id"] % 9 == 3 else [entry]

    assert_replayed_alike(edited(tmp_path, "ethosn", each_event(with_samples)))


def test_ethosn_firmware_that_sets_up_before_any_engine_begins(tmp_path):
    path = edited(tmp_path, "ethosn", lambda text: text.replace("DmaRead", "DmaReadSetup"))
    assert_replayed_alike(path)


@pytest.mark.parametrize("writer", ["rknn", "onnxruntime"])
def test_names_beyond_ascii(tmp_path, writer):
    assert_replayed_alike(edited(tmp_path, writer, lambda text: text.replace("attention", "注意")))


@pytest.mark.parametrize("writer", ["rknn", "qnn"])
@pytest.mark.parametrize(
    "later", ["self  attention", "self \u2013 attention", "self\u3000attention"]
)
def test_a_name_that_changes_only_in_its_spaces_or_signs(tmp_path, writer, later):
    def edit(text):
        text = text.replace("attention", "self attention")
        return text[: len(text) // 2] + text[len(text) // 2 :].replace("self attention", later)

    assert_unchanged_by_replay(edited(tmp_path, writer, edit))


def damage(text, rng):
    """One edit, in the later part of the text, where inferences are replayed."""
    at = rng.randrange(len(text) // 3, len(text) - 1)
    start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at) + 1 or len(text)
    if end - start > 5000:  # the file is one line
        start, end = at, at + 30
    number = re.compile(r"\d+").search(text, at) or re.search(r"\d+", text)
    nearby = str(max(int(number[0]) + rng.choice([-9000, -7, -1, 1, 7, 9000]), 0))
    replaced = rng.choice([nearby] * 6 + ["0", "-5", "007", "1.5", "NaN", "", "9" * 25, "1e3"])
    return rng.choice(
        [text[: number.start()] + replaced + text[number.end() :]] * 6
        + [
            text[:at] + rng.choice('xZ"{}, \0é\t') + text[at + 1 :],
            text[:start] + text[end:],
            text[:end] + text[start:],
            text[:start] + "[  12.345678] usb 1-1: reset\n" + text[start:],
            text[:at],
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("writer", realistic.WRITERS)
def test_damage_is_noticed_as_in_the_first_inference(tmp_path, writer, request):
    path, rng = capture(tmp_path, writer, inferences=8), random.Random(writer)
    file = path / "ASCEND_PROFILER_OUTPUT/trace_view.json" if path.is_dir() else path
    sound = file.read_text()
    for _ in range(request.config.getoption("--damages") // (4 if path.is_dir() else 1)):
        file.write_text(damage(sound, rng))
        assert_unchanged_by_replay(path)


def test_a_large_trace_without_steps_comes_in_parts(tmp_path, monkeypatch):
    path = capture(tmp_path, "pytorch", inferences=40)
    path.write_text(re.sub(r"ProfilerStep#\d+", "predict", path.read_text()))
    [whole], _ = read(path)
    monkeypatch.setattr(chrome_records, "_WHOLE_SLICES", 200)
    monkeypatch.setattr(chrome_records, "_PART_SLICES", 100)
    parts, diagnostics = read(path)

    def spans(trace):
        tree = trace.tree
        starts = (trace.start_unix_ns + start for start in tree.starts_ns)
        return list(zip(tree.ops, starts, tree.durations_ns, strict=True))[1:]

    assert [part.part for part in parts] == list(range(len(parts))) != [0]
    assert [span for part in parts for span in spans(part)] == spans(whole)
    assert (parts[0].tree.durations_ns[0], diagnostics) == (whole.tree.durations_ns[0], [])


def test_the_cache_is_bounded():
    cache = replay.ModelCache()
    for key in range(1000):
        for _ in range(2):
            cache.missed(key, 1000, lambda: "learnt")
    assert 0 < sum(cache.get(key) is not None for key in range(1000)) <= 30
    assert cache.get(999) == "learnt"


def test_threads_can_share_the_cache():
    cache = replay.ModelCache()

    def use(first):
        for key in range(first, first + 300):
            for _ in range(2):
                cache.missed(key, 150, key.__str__)
            assert cache.get(key) in (None, str(key))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(use, range(0, 1200, 300)))
    finally:
        sys.setswitchinterval(interval)
