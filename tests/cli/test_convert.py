import gzip
import json
import os

import pytest

from tests.formats.neuron.test_flows import TWO_CORES, info
from tests.support import neuron
from tests.support.armnn import event, profile, simple_profile
from tests.support.processes import EXAMPLES, invoke, nputrace
from tests.support.receiver import Reply
from tests.support.spans import roots_of

NEURON = EXAMPLES / "neuron" / "two_cores.log"


def roots(*arguments, **options):
    done = invoke("convert", *arguments, "--to", "otlp-proto", "-o", "-", **options)
    assert done.returncode == 0, done.stderr
    return roots_of(done.stdout)


def test_by_default_a_chrome_trace_is_written_and_named(tmp_path):
    done = nputrace("convert", NEURON, cwd=tmp_path)
    assert "neuron, 4 inferences, 47 spans" in done.stderr
    assert "wrote two_cores.perfetto.json" in done.stderr
    events = json.loads((tmp_path / "two_cores.perfetto.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == 47


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chrome", "otlp-json", "otlp-proto"])
def test_output_is_repeatable_and_may_be_gzipped(tmp_path, kind):
    plain = nputrace("convert", EXAMPLES, "--to", kind, "-o", "-").stdout
    for name in ("a.gz", "b.gz"):
        invoke("convert", EXAMPLES, "--to", kind, "-o", tmp_path / name)
    packed = (tmp_path / "a.gz").read_bytes()
    assert (gzip.decompress(packed), (tmp_path / "b.gz").read_bytes()) == (plain, packed)


def test_each_capture_of_a_tree_is_one_process_even_if_named_twice():
    events = json.loads(invoke("convert", EXAMPLES, NEURON, "-o", "-").stdout)["traceEvents"]
    names = [e["args"]["name"] for e in events if e["name"] == "process_name"]
    assert "armnn: armnn/keyword_spotter.json" in names
    assert [name for name in names if name.startswith("neuron")] == ["neuron: neuron/two_cores.log"]


def test_standard_input():
    found = roots("-", input=gzip.compress(simple_profile(2).encode()))
    assert [root.duration for root in found] == [500_000, 501_000]


def test_names_come_from_flags_and_the_environment(monkeypatch):
    assert roots(NEURON)[0].resource == {"service.name": "neuron"}
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=desk,lab=b%202")
    root = roots(NEURON, "--model", "yolo", "--board", "genio")[0]
    assert root.resource == {"service.name": "yolo", "host.name": "genio", "lab": "b 2"}
    assert root["npu.model"] == "yolo"
    monkeypatch.setenv("OTEL_SERVICE_NAME", "camera")
    assert roots(NEURON, "--model", "yolo")[0].resource["service.name"] == "camera"


BAD = {
    "empty": b"",
    "binary": bytes(range(256)) * 9,
    "unknown-format": b"a,b\n1,2\n",
    "cut-short": simple_profile(1)[:500].encode(),
    "unreadable": None,
}


@pytest.mark.parametrize("code", BAD)
def test_bad_input_gets_one_message_and_costs_nothing_else(tmp_path, code):
    bad, output = tmp_path / "bad", tmp_path / "out" / "trace.json"
    if BAD[code] is not None:
        bad.write_bytes(BAD[code])
    output.parent.mkdir()
    output.write_text("earlier")

    done = invoke("convert", bad, "-o", output)
    [message] = done.stderr.splitlines()
    assert (done.returncode, message.startswith(f"{bad}:"), message.endswith(f"[{code}]")) == (
        1,
        True,
        True,
    )
    assert [path.read_text() for path in output.parent.iterdir()] == ["earlier"]

    assert invoke("convert", bad, NEURON, "-o", output).returncode == 1
    assert json.loads(output.read_text())["traceEvents"]


def test_other_files_in_a_tree_are_skipped_but_a_tree_of_them_fails(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    done = invoke("convert", tmp_path, "-o", "-")
    assert (done.returncode, done.stdout) == (1, b"")
    (tmp_path / "run.log").write_text(neuron.report())
    for _ in range(2):  # the second time, its own output is among them
        done = invoke("convert", tmp_path, "--strict", "-o", tmp_path / "trace.json")
        assert (done.returncode, "notes.txt: skipped" in done.stderr) == (0, True)
    assert "[own-output]" in done.stderr


def test_a_companion_may_be_named_with_its_capture_but_not_alone(tmp_path):
    paths = tmp_path / "dla_info.json", tmp_path / "execution_result.json"
    for path, text in zip(paths, (info(), TWO_CORES), strict=True):
        path.write_text(text)
    assert len(roots(*paths, "--strict", "--clock-mhz", "900")) == 1
    assert invoke("convert", paths[0], "-o", "-").returncode == 1


def test_strict_fails_on_a_warning(tmp_path):
    (path := tmp_path / "cut.log").write_text(neuron.report()[:-300])
    codes = [invoke("convert", path, "-o", "-", *f).returncode for f in ([], ["--strict"])]
    assert codes == [0, 1]


def test_text_from_files_cannot_drive_the_terminal(tmp_path):
    path = tmp_path / os.fsdecode(b"\x1b[31m\xff\n.json")
    path.write_text(profile(event("\x07\x9b2J", [(1010, 9000)])))
    done = invoke("convert", path, "-o", "-")
    assert (done.returncode, "[overrun]" in done.stderr) == (0, True)
    assert all(line.isprintable() for line in done.stderr.splitlines())


@pytest.mark.parametrize(
    "flags",
    [
        ["--from", "tpu"],
        ["--clock-mhz", "nan"],
        ["--otlp", "localhost:4318"],
        ["-o", NEURON],
        ["-o", "."],
    ],
)
def test_wrong_usage(tmp_path, flags):
    assert invoke("convert", NEURON, *flags, cwd=tmp_path).returncode == 2
    assert not list(tmp_path.iterdir())


def test_an_output_that_cannot_be_written(tmp_path):
    done = invoke("convert", NEURON, "-o", tmp_path / "missing" / "trace.json")
    assert (done.returncode, "trace.json: error: cannot be written" in done.stderr) == (1, True)


def test_it_sends_only_when_asked_and_rides_out_a_hiccup(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    invoke("convert", NEURON, "-o", "-")
    assert receiver.requests == []
    receiver.respond = lambda _: Reply(503 if len(receiver.requests) == 1 else 200)
    assert nputrace("convert", NEURON, "--otlp", receiver.url, cwd=tmp_path).returncode == 0
    assert (len(receiver.spans()), list(tmp_path.iterdir())) == (47, [])


def test_what_was_not_delivered_is_an_error_and_the_file_is_still_written(tmp_path, receiver):
    receiver.respond = lambda _: Reply(404)
    done = nputrace("convert", NEURON, "--otlp", receiver.url, "-o", tmp_path / "trace.json")
    assert (done.returncode, "47 spans not delivered" in done.stderr) == (1, True)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_formats():
    lines = nputrace("formats").stdout.decode().splitlines()
    names = [line.split()[0] for line in lines if line[0] != " "]
    assert " ".join(names) == (
        "neuron armnn ethosn ascend trinity xcore onnxruntime litert rknn qnn tensorrt openvino "
        "executorch xplane tflm ethosu stedgeai aihub hailo chrome"
    )
