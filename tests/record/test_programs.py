"""`record` on a Python program, and with `--otlp`. The hook has tests of its own."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import litert
from tests.support.processes import nputrace

pytestmark = pytest.mark.slow

PROGRAM = """
import sys, numpy, onnxruntime
from onnxruntime.datasets import get_example
session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"))
for _ in range(8):
    session.run(None, {"x": numpy.ones((3, 4, 5), "float32")})
print("done")
sys.exit(int(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def app(tmp_path, monkeypatch):
    pytest.importorskip("onnx", reason="needs ONNX Runtime: run `make consumers`")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("TMPDIR", tempfile.mkdtemp(dir=tmp_path))
    Path("app.py").write_text(PROGRAM)
    return [sys.executable, "app.py"]


def test_a_program_that_fails_keeps_its_status_and_its_capture(app):
    done = nputrace("record", "-o", "out", "--json", "--board", "pi", "--", *app, "9")
    [found] = json.loads(done.stdout)["profiles"]
    assert (done.returncode, found["inferences"], found["board"]) == (9, 8, "pi")
    assert done.stderr.startswith("done\n")


def test_a_command_without_inferences_is_an_error():
    done = nputrace("record", "--", "true")
    assert (done.returncode, "give --profiler" in done.stderr) == (1, True)


def test_two_programs_are_compared_run_by_run(app):
    against = ["--against", shlex.join([*app, "0"]), "--rounds", "2"]
    done = nputrace("record", "--json", *against, "--", *app, "0")
    [found] = json.loads(done.stdout)["comparisons"]
    assert (found["pairing"]["pairs"], found["new"]["inferences"]) == (2, 16)


@pytest.mark.parametrize("is_python", [True, False])
def test_captures_that_were_delivered_are_not_kept(app, receiver, is_python):
    command = ["--", *app, "0"] if is_python else ["--profiler", "none", "cat"]
    done = nputrace("record", "--otlp", receiver.url, *command, input=litert.log().encode())
    assert done.returncode == 0, done.stderr
    assert len(receiver.inferences()) == (8 if is_python else 1)
    assert [path.name for path in Path().glob("*/nputrace*")] == []
    assert not Path("nputrace-captures").exists()
