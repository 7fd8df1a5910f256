"""ONNX Runtime itself profiles a model while the daemon watches, and Rotel collects."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.consumers.rotel import rotel
from tests.support.processes import NPUTRACE, PROJECT, eventually, need, running

pytestmark = pytest.mark.slow

NETWORK = Path(__file__).with_name("onnxruntime_network.py")


@pytest.fixture(autouse=True)
def runtime(monkeypatch):
    need(find_spec("onnxruntime") and find_spec("onnx"), "ONNX Runtime")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


@contextmanager
def watching(directory, receiver):
    (inbox := directory / "inbox").mkdir()
    with rotel(directory, receiver.url) as urls:
        command = [*NPUTRACE, "watch", inbox, "--otlp", urls["http/protobuf"], "--settle", "0.05"]
        with running(command, log := directory / "log"):
            eventually(lambda: "watching" in log.read_text())
            yield inbox


def all_of(inbox, receiver):
    """The profile's events, once each has its span. The set-up's root is one more."""
    [profile] = inbox.iterdir()
    events = json.loads(profile.read_text())
    eventually(lambda: len(receiver.spans()) == len(events) + 1)
    return events


@pytest.mark.parametrize("mode", ["sequential", "parallel", "concurrent"])
def test_the_ops_of_a_real_run_reach_the_collector(tmp_path, receiver, mode):
    with watching(tmp_path, receiver) as inbox:
        subprocess.run([sys.executable, NETWORK, mode, inbox / "profile"], check=True)
        events = all_of(inbox, receiver)

    runs = sorted((e["ts"], e["dur"] * 1000) for e in events if e["name"] == "model_run")
    roots = sorted(receiver.inferences(), key=lambda root: (root.start, root.duration))
    assert ([root.duration for root in roots], len(roots)) == ([length for _, length in runs], 6)
    for root in roots:
        [executor] = root.children
        assert [op["npu.op.type"] for op in executor.children] == ["MatMul", "Loop", "Softmax"]
        assert [turn.one("Tanh")["npu.op.name"] for turn in root.one("Loop").children] == [
            "squash"
        ] * 3


def test_the_lines_in_the_manual(tmp_path, receiver):
    page = (PROJECT / "docs" / "formats/onnxruntime.md").read_text()
    with watching(tmp_path, receiver) as inbox:
        lines = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
        subprocess.run([sys.executable, "-c", lines], cwd=tmp_path, check=True)
        all_of(inbox, receiver)
    assert [len(root.named("Sigmoid")) for root in receiver.inferences()] == [1] * 5
