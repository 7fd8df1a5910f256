"""nputrace with a real profiler, and with a second collector that shares no code with the first."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.consumers.rotel import rotel
from tests.support.processes import EXAMPLES, NPUTRACE, eventually, need, nputrace, running
from tests.support.spans import decode

pytestmark = pytest.mark.slow

DEBIAN_PYTHON = Path("/usr/bin/python3")


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_every_protocol_reaches_rotel(tmp_path, receiver, monkeypatch, protocol):
    expected = decode(nputrace("convert", EXAMPLES, "--to", "otlp-proto", "-o", "-").stdout)
    with rotel(tmp_path, receiver.url) as urls:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", urls[protocol])
        assert nputrace("watch", EXAMPLES, "--once", "--settle", "0").returncode == 0
        eventually(lambda: len(receiver.spans()) == len(expected))
    if protocol == "http/json":  # Rotel's JSON parser can miss a double's last bit
        for span in expected:
            doubles = {k: v for k, v in span.attributes.items() if isinstance(v, float)}
            span.attributes |= {k: pytest.approx(v, rel=1e-15, abs=0) for k, v in doubles.items()}
    assert {s.span_id: s for s in receiver.spans()} == {s.span_id: s for s in expected}


def test_a_real_arm_nn_run_goes_through_the_daemon(tmp_path, receiver):
    probe = [DEBIAN_PYTHON, "-c", "import numpy, pyarmnn"]
    present = DEBIAN_PYTHON.exists() and not subprocess.run(probe, capture_output=True).returncode
    need(present, "Debian's python3-pyarmnn")
    (inbox := tmp_path / "inbox").mkdir()
    command = [*NPUTRACE, "watch", inbox, "--otlp", receiver.url, "--settle", "0.02"]
    with running(command, log := tmp_path / "log"):
        eventually(lambda: "watching" in log.read_text())
        network = Path(__file__).with_name("armnn_network.py")
        subprocess.run([DEBIAN_PYTHON, network, "5", inbox / "profile.json"], check=True)
        eventually(lambda: len(receiver.inferences()) >= 5)

    [section] = json.loads((inbox / "profile.json").read_text())["ArmNN"].values()
    printed_ns = [round(us * 1000) for us in section["Wall clock time_#1"]["raw"]]
    assert [root.duration for root in receiver.inferences()] == printed_ns
    ops = [span["npu.op.type"] for span in receiver.inferences()[-1].walk() if span.tier == "op"]
    assert ops == [*["Convolution2d", "Activation"] * 2, "Pooling2d", "Softmax"]
