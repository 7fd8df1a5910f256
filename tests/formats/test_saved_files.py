"""What holds for every format: files as people save them, and files that were damaged."""

import gzip
import io
import json
import random
from functools import partial

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._formats.cursor import Cursor
from nputrace._input import limits, source
from nputrace._model.diagnostics import Diagnostics
from tests.formats.armnn.test_eventlog import REAL_LOG
from tests.formats.neuron.test_flows import TWO_CORES
from tests.formats.neuron.test_untimed import per_op_mdla15, per_op_mdla30
from tests.support import (
    aihub,
    armnn,
    ascend,
    chrome,
    ethosn,
    ethosu,
    executorch,
    hailo,
    litert,
    neuron,
    onnxruntime,
    openvino,
    qnn,
    rknn,
    stedgeai,
    tensorrt,
    tflm,
    trinity,
    xcore,
)

LOGS = {
    "neuron": neuron.report(),
    "neuron untimed": neuron.untimed_report() + per_op_mdla30() + per_op_mdla15(),
    "armnn": armnn.simple_profile(2),
    "armnn events": REAL_LOG.read_text(),
    "xcore": xcore.log(),
    "trinity log": trinity.kernel_log(),
    "litert": litert.log(),
    "rknn": rknn.FREQUENCIES + rknn.table() * 2,
    "rknn 1.x": rknn.table_of_1x(),
    "rknn first generation": rknn.first_generation(),
    "qnn text": qnn.viewer_text(),
    "tensorrt printed": tensorrt.printed(),
    "tensorrt latency": tensorrt.summary() + tensorrt.summary(7),
    "litert latency": litert.latency(),
    "rknn ranking": rknn.ranking(),
    "qnn listed": qnn.listed_text(),
    "openvino printed": openvino.printed() + openvino.LATENCY,
    "tflm": tflm.log() + tflm.log(tflm.longer(1)),
    "tflm tables": tflm.csv() + tflm.per_tag(),
    "ethosu": ethosu.console(),
    "ethosu older": ethosu.console(older=True),
    "ethosu counters": ethosu.kit() + ethosu.runner(),
    "stedgeai": stedgeai.report(),
    "hailo": hailo.benchmark() + hailo.run(),
}
SAMPLES = {
    **LOGS,
    "ethosu layers": ethosu.layers_csv(),
    "ethosu summary": ethosu.summary_csv(),
    "aihub": aihub.profile(),
    "hailo csv": hailo.csv(),
    "hailo json": hailo.run2_json(),
    "neuron flows": json.dumps(json.loads(TWO_CORES), indent=1),
    "ethosn": ethosn.dump(),
    "ethosn commands": ethosn.dump(ethosn.COMMANDS, "22.11"),
    "ethosn converted": ethosn.converted(),
    "ethosn 2020": ethosn.trace_of_2020(),
    "trinity": trinity.dump(npu_mhz=500, dsp_mhz=500),
    "trinity toolchain": trinity.one_trace(),
    "ascend": ascend.op_summary(),
    "ascend 20.x": ascend.legacy_ops() + ascend.acl() + ascend.model_time(),
    "ascend timeline": ascend.timeline(indent=1),
    "onnxruntime": onnxruntime.profile(),
    "litert csv": litert.log(csv=True, start=True),
    "rknn csv": rknn.csv(),
    "qnn": qnn.runtime_csv(),
    "qnn viewer": qnn.viewer_csv(),
    "qnn summary": qnn.qhas(),
    "qnn run trace": qnn.run_trace(),
    "qnn op trace": qnn.op_trace(),
    "tensorrt": tensorrt.profile(),
    "tensorrt times": tensorrt.times(),
    "openvino": openvino.csv(openvino.NODES, openvino.scaled(2)),
    "openvino json": openvino.as_json(),
    "executorch log": executorch.log(),
    "chrome trace": chrome.trace(),
}
PREFIXES = [
    "INFO: ",
    "      INFO: ",
    "11-14 16:31:58.793 I/neuron  ( 9189): ",
    "11-14 16:31:58.793  9189  9190 I neuron  : ",
    "2026-11-14 16:31:58.793123 +0800 shell  9189  9190 I neuron  : ",
    "1794645118.793  9189  9190 I neuron  : ",
    "I/neuron  ( 9189): ",
    "I/neuron: ",
    "2026-11-14 16:31:58.793  9189-9190  neuron  com.example.app  I  ",
    "[  512.345678] ",
    "[2026-11-14 16:31:58.793] INFO: ",
    "<6>[  512.345678] ",
    "6,1234,512345678,-;",
    "16:31:58.793 -> ",
    "Nov 14 16:31:58 ",
    "Nov 14 16:31:58 genio-700 bench[812]: ",
    "2026-11-14T16:31:58.793123456Z ",
    # These are in no list, and are learnt.
    "bench-1  | ",
    "bench-1  | 2026-11-14T16:31:58.793123456Z ",
    "bench-1  | 11-14 16:31:58.793  9189  9190 I neuron  : ",
    "2026-11-14T16:31:58.793123456Z stdout F ",
    "[pod/bench-5d8f7c-x2k9q/bench] ",
    "[rank0]:",
    "> ",
]
SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "adb": lambda text: text.replace("\n", "\r\r\n"),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "colours": lambda text: "\x1b[1;32m" + text.replace("\n", "\x1b[0m\n\x1b[32m"),
    "tput sgr0 under screen": lambda text: text.replace(" ", " \x1b[m\x0f"),
    "after copytruncate": lambda text: "\0" * 600_000 + text,
    "appended by PowerShell": lambda text: (
        b"Run 2\n" + text.replace("\n", "\r\n").encode("utf-16-le")
    ),
    "no last line end": str.rstrip,
}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("way", SAVED_AS)
def test_saving_changes_nothing(read, sample, way):
    clean, saved = read(SAMPLES[sample]), read(SAVED_AS[way](SAMPLES[sample]))
    assert clean.roots
    assert (saved.outlines(), saved.codes) == (clean.outlines(), clean.codes)


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize(
    "change",
    [
        *(partial(neuron.prefixed, prefix=prefix) for prefix in PREFIXES),
        lambda text: "\0\xffU-Boot 2026.01\n" * 40_000 + text,
        lambda text: text.replace("\n", "\nwlan0: link is up\n\n"),
    ],
    ids=[*PREFIXES, "boot noise", "other lines"],
)
def test_what_a_console_adds_changes_nothing(read, sample, change):
    clean, logged = read(SAMPLES[sample]), read(change(SAMPLES[sample]))
    assert (logged.outlines(), logged.codes) == (clean.outlines(), clean.codes)


@pytest.mark.parametrize("sample", LOGS)
def test_pasting_a_log_changes_nothing(read, sample):
    pasted = read(LOGS[sample].replace(" - ", " \u2013 ").replace("  ", "\u00a0 "))
    assert pasted.outlines() == read(LOGS[sample]).outlines()


@pytest.mark.parametrize("sample", SAMPLES)
def test_block_boundaries_change_nothing(read, sample, monkeypatch):
    expected = read(SAMPLES[sample]).outlines()
    monkeypatch.setattr(source, "_BLOCK_BYTES", 201)
    assert read(gzip.compress(SAVED_AS["PowerShell"](SAMPLES[sample]))).outlines() == expected


def test_one_log_with_two_formats(read):
    roots = read(LOGS["armnn"] + LOGS["neuron"]).inferences
    assert [root["npu.format"] for root in roots] == ["neuron", "neuron", "armnn", "armnn"]
    assert len(read(LOGS["armnn"] + LOGS["neuron"], format="armnn").roots) == 2


@pytest.mark.parametrize("name", LOGS)
def test_a_chrome_trace_in_another_formats_log_is_read_too(read, name):
    alone = read(LOGS[name])
    apart = sorted(alone.outlines() + read(chrome.trace()).outlines())
    for text in (chrome.trace() + LOGS[name], LOGS[name] + chrome.trace()):
        together = read(text)
        assert (sorted(together.outlines()), together.codes) == (apart, alone.codes)


def test_a_vendors_trace_in_another_formats_log_is_read_once(read):
    roots = read(rknn.table() + onnxruntime.profile(*onnxruntime.run())).inferences
    assert [root["npu.format"] for root in roots] == ["onnxruntime", "rknn"]


@pytest.mark.parametrize("line", ["step [1/2]", "[INFO] done", "[###   ] 50%", "loss [0.5"])
def test_a_bracket_in_a_line_between_two_traces_opens_no_array(read, line):
    plain, noisy = (read(f"{chrome.trace()}\n{text}\n{chrome.trace()}") for text in ("", line))
    assert len(plain.roots) == 2 * len(read(chrome.trace()).roots)
    assert (noisy.outlines(), noisy.codes) == (plain.outlines(), [])


def test_broken_gzip_gives_what_precedes_the_break(read):
    result = read(gzip.compress(LOGS["armnn"].encode())[:-6])
    assert (len(result.roots), result.codes) == (2, ["cut-short"])


def test_a_wrong_gzip_checksum_keeps_the_content(read):
    result = read(gzip.compress(LOGS["armnn"].encode())[:-8] + bytes(8))
    assert (len(result.roots), result.codes) == (2, ["cut-short"])


@pytest.mark.parametrize("encoding", ["cp500"])
def test_other_encodings_are_refused_with_the_way_out(read, encoding):
    [error] = read(LOGS["litert"].encode(encoding)).diagnostics
    assert "save it as UTF-8" in error.remedy


def test_a_log_with_every_format(read):
    names = [name for name in SAMPLES if " " not in name]
    roots = read("".join(SAMPLES[name] for name in names)).roots
    assert sorted({root["npu.format"] for root in roots}) == sorted(names)
    assert len(roots) == sum(len(read(SAMPLES[name]).roots) for name in names)


@pytest.mark.parametrize(
    ("limit", "value", "content"),
    [
        ("MAX_INFLATED_BYTES", 500, gzip.compress(SAMPLES["xcore"].encode(), mtime=0)),
        ("FREELY_INFLATED_BYTES", 1000, gzip.compress(bytes(10**6), mtime=0)),
        ("MAX_JSON_VALUE_CHARS", 1000, '[{"metadata_category": "' + "x" * 10**6),
        ("MAX_JSON_DEPTH", 64, '[{"metadata_category": ' + "[" * 70 + "]" * 70 + "}]"),
        ("MAX_JSON_DEPTH", 64, '[{"metadata_category": ' + "[" * 10**5),
        *(
            ("MAX_SPANS_PER_INFERENCE", 1, SAMPLES[n])
            for n in ("litert", "rknn", "qnn", "tensorrt", "openvino")
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_past_a_limit_the_file_is_refused(read, monkeypatch, limit, value, content):
    monkeypatch.setattr(limits, limit, value)
    assert read(content).codes == ["limit"]


def test_half_a_character_in_json_does_no_harm(read):
    [root] = read(trinity.dump().replace("CONV_I8", "\\ud83d\\ude00\\ud83d")).roots
    assert root.one("\U0001f600\ufffd").duration == 1000


def test_one_damaged_entry_costs_only_itself(read):
    result = read(
        ethosn.dump(more=[{"a": "@"}]).replace('"id": 0', '"id": ?', 1).replace('"@"', "@")
    )
    assert (result.roots[0].one("MceStripe").duration, result.codes) == (240_000, ["damaged"])


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARS", 1000)
    assert read('"ArmNN" ' * 200).codes == ["limit"]


def measured(result, name):
    """The start of a vendor's Chrome trace may have no sign of the vendor yet."""
    spans = (span for root in result.roots if root["npu.format"] == name for span in root.walk())
    return {(s.name, s.duration) for s in spans if s["npu.timing"] == "measured"}


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
def test_no_cut_crashes_or_invents_a_measurement(read, sample):
    data, whole = (
        SAMPLES[sample].encode(),
        measured(read(SAMPLES[sample]), name := sample.split()[0]),
    )
    for end in random.Random(1).sample(range(len(data)), 100):
        result = read(data[:end])
        assert result.roots or [d.severity for d in result.diagnostics] == ["error"]
        assert "internal" not in result.codes
        assert measured(result, name) <= whole


@pytest.mark.slow
@pytest.mark.parametrize("sample", [*SAMPLES, "database", "model"])
def test_no_damage_crashes(read, tmp_path, sample):
    original = {"database": ascend.database(), "model": trinity.tvn()}.get(sample)
    chance = random.Random(2)
    pieces = [
        b"",
        b"\n",
        b"-",
        b"9" * 12,
        b"9" * 30,
        b'"',
        b"{",
        b"}",
        b"[",
        b",",
        b"\xff",
        b"e99",
        b"#",
    ]
    for _ in range(100):
        data = bytearray(original or SAMPLES[sample].encode())
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(4090 if sample == "model" else 0, len(data))
            data[at : at + chance.choice([0, 1, 5, 60])] = chance.choice(pieces)
        if sample == "model":
            (tmp_path / "net.tvn").write_bytes(data)
            data = trinity.dump(model="net.tvn").encode()
        result = read(bytes(data), full_hierarchy=True, host_calls=True)
        assert result.roots or result.diagnostics
        assert "internal" not in result.codes


BENCHMARK_LOGS = {
    "litert": "Enable op profiling: [1]\n" + litert.latency() + litert.block() + litert.latency(),
    "tensorrt": tensorrt.summary() + tensorrt.printed() + tensorrt.summary(7),
    "openvino": openvino.printed(openvino.NODES, openvino.scaled(2)) + openvino.LATENCY * 2,
    "ethosu": ethosu.console() + ethosu.console(older=True),
    "ethosu counters": ethosu.kit() * 2 + ethosu.runner(),
    "stedgeai": stedgeai.report() + stedgeai.report([], stedgeai.PC) + stedgeai.report(),
    "hailo": hailo.benchmark() + hailo.run() + hailo.benchmark(9),
    "qnn": qnn.viewer_text() + qnn.listed_text(),
    "qnn run trace": qnn.run_trace(),
    "qnn op trace": qnn.op_trace(),
    "rknn": rknn.table() + rknn.ranking() * 2 + rknn.ranking(1),
}


def records(text, cursor=None):
    capture = source.Source(io.BytesIO(text.encode()), None, 0)
    return list(registry.read(capture, Settings(), Diagnostics("log"), cursor))


@pytest.mark.parametrize("sample", BENCHMARK_LOGS)
def test_in_a_cut_log_a_record_is_final_or_pending_and_reading_on_gives_the_rest(sample):
    def described(record):
        return record.key, record.index, record.root.duration_ns, record.root.attributes

    text = BENCHMARK_LOGS[sample]
    whole = list(map(described, records(text)))
    for end in random.Random(3).sample(range(len(text)), 60):
        cursor = Cursor()
        final = [described(r) for r in records(text[:end], cursor) if not r.pending]
        rest = [found for r in records(text, cursor) if (found := described(r)) not in final]
        assert final + rest == whole, text[:end][-80:]
