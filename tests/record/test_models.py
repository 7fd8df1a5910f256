"""Model files under the real ONNX Runtime and OpenVINO."""

import json
import re
import shlex
import signal
import subprocess
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from nputrace._record import models
from tests.analysis.support import comparisons
from tests.record.support import is_running, profiles, record, sidecars
from tests.support.processes import NPUTRACE, PROJECT, eventually

pytest.importorskip("onnx", reason="needs onnx: run `make consumers`")
import numpy
from onnx import TensorProto, helper

from nputrace._record.model_inputs import InputError, ModelInput, make_inputs
from tests.support.onnx_models import perceptron, save

IDS = ModelInput("ids", ("batch", "tokens"), "int64")
MASK = ModelInput("mask", ("batch", "tokens"), "bool")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["onnxruntime", "openvino"])
def runtime(request):
    if not find_spec(request.param):
        pytest.skip(f"needs {request.param}: run `make consumers`")
    return request.param


@pytest.mark.parametrize(
    ("signature", "shapes", "made"),
    [
        ([IDS, MASK], {"ids": [2, 8]}, [(2, 8), (2, 8)]),
        ([IDS, MASK], {"tokens": [8]}, [(1, 8), (1, 8)]),
        ([ModelInput(name, (None, None), "int32") for name in "ab"], {"a": [1, 5]}, [(1, 5)] * 2),
        ([ModelInput("a", ("N", 3), "uint8"), ModelInput("b", (), "float16")], {}, [(1, 3), ()]),
        ([ModelInput("a", (None,), "str")], {}, [(1,)]),
    ],
)
def test_inputs_follow_the_signature(signature, shapes, made):
    inputs = make_inputs(signature, shapes, None).values()
    assert [array.shape for array in inputs] == made
    assert [array.dtype.type for array in inputs] == [
        numpy.dtype(one.type).type for one in signature
    ]


@pytest.mark.parametrize(
    ("signature", "shapes", "message"),
    [
        ([IDS, MASK], {}, r"as in --shape ids=1x128$"),
        ([IDS, ModelInput("a b", ("samples",), "float32")], {}, r"ids=1x128 --shape 'a b=128'$"),
        ([IDS], {"ids": [8]}, r"the shape 8 does not fit the input ids \[batch, tokens\]"),
        ([ModelInput("a", (1, 3), "float32")], {"a": [1, 4]}, "does not fit"),
        ([ModelInput("a", (1,), "seq(tensor(float))")], {}, "cannot be made"),
    ],
)
def test_an_input_that_cannot_be_made_is_named(signature, shapes, message):
    with pytest.raises(InputError, match=message):
        make_inputs(signature, shapes, None)


def test_an_npz_gives_some_inputs_and_the_shapes_of_the_others():
    numpy.savez("in.npz", ids=numpy.array([[7, 8, 9]], "int32"))
    ids, mask = make_inputs([IDS, MASK], {}, "in.npz").values()
    assert (ids.tolist(), ids.dtype, mask.shape) == ([[7, 8, 9]], "int64", (1, 3))
    with pytest.raises(InputError, match="has ids, but the model's inputs are mask"):
        make_inputs([MASK], {}, "in.npz")


def test_a_missing_runtime_gives_the_line_to_type(monkeypatch):
    monkeypatch.setattr(models, "find_spec", lambda name: None)
    done = record(perceptron(Path("a.onnx")), "--runtime", "openvino")
    assert (done.exit_code, "run `pip install openvino`" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_model_is_timed_with_and_without_its_profiler(runtime, tmp_path):
    (tmp_path / "models").mkdir()
    model = perceptron(tmp_path / "models/mlp.onnx", width=256, external=True)
    [found] = profiles("-o", "out", model, "--runtime", runtime, "--inferences", 7, "--strict")
    assert (found["format"], found["model"], found["devices"]) == (runtime, "mlp", ["CPU"])
    assert found["latency"]["inferences"] >= 3
    assert {op["name"] for op in found["breakdown"]["ops"]} & {"product1", "t1"}
    assert found["unprofiled"]["latency"]["inferences"] == 7
    assert found["attributes"]["npu.runtime.version"] == version(runtime)
    assert [one["graph"] for one in sidecars(tmp_path / "out")] == [str(model)]


@pytest.mark.slow
def test_integers_flags_and_text_are_made_up(runtime):
    ports = {
        "ids": (TensorProto.INT64, ["batch", "tokens"]),
        "keep": (TensorProto.BOOL, ["batch", "tokens"]),
        "text": (TensorProto.STRING, ["batch"]),
    }
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("Where", ["keep", "rows", "table0"], ["kept"]),
        helper.make_node("Identity", ["text"], ["same"]),
    ]
    outputs = {"kept": (TensorProto.FLOAT, ["batch", "tokens"]), "same": ports["text"]}
    weights = {"table": numpy.ones(4, "float32"), "table0": numpy.zeros(1, "float32")}
    model = save(Path("mixed.onnx"), nodes, ports, outputs, weights)
    refused = record(model, "--runtime", runtime)
    assert (refused.exit_code, "--shape ids=1x128" in refused.stderr) == (2, True)
    assert not list(Path().glob("nputrace-captures/*"))
    [found] = profiles(model, "--runtime", runtime, "--shape", "ids=2x4096")
    assert "Gather" in [row["name"] for row in found["breakdown"]["op_types"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--device", "abacus"], 2, "has no provider abacus"),
        (["--shape", "y=1"], 2, "--shape names y, which is not one of batch, x"),
        (["--against", "cut.onnx"], 1, "cut.onnx: onnxruntime says"),
    ],
)
def test_a_fault_is_named(flags, status, message):
    Path("cut.onnx").write_bytes(perceptron(Path("a.onnx")).read_bytes()[:999])
    done = record("a.onnx", *flags)
    assert (done.exit_code, message in done.stderr) == (status, True), done.stderr


@pytest.mark.slow
def test_diff_repeats_a_comparison_from_its_captures(runtime, tmp_path):
    base, new = (perceptron(Path(f"{n}.onnx"), layers=n, rows=64) for n in (1, 2))
    flags = ["--runtime", runtime, "--rounds", 2, "--inferences", 5, "--json"]
    done = record("-o", "out", new, "--against", base, *flags)
    [found], [later] = json.loads(done.stdout)["comparisons"], comparisons("out/base", "out/new")
    assert (found["pairing"]["unprofiled"], found["pairing"]["pairs"]) == (True, 10)
    verdict = "pairing", "change", "interval", "status", "ops"
    assert [later[member] for member in verdict] == [found[member] for member in verdict]
    assert {one["model"] for one in sidecars(tmp_path / "out/base")} == {"1"}


@pytest.mark.slow
def test_an_interrupt_ends_both_models_and_keeps_whole_rounds():
    model = perceptron(Path("a.onnx"))
    command = [*NPUTRACE, "record", "-o", "out", model, "--against", model, "--rounds", "99"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: list(Path().glob("out/new/*/.round-02/*")))
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert not any(map(is_running, children))
    base, new = (
        sorted(p.name for p in Path("out").glob(f"{side}/*/*")) for side in ("base", "new")
    )
    assert (base, base[0]) == (new, "round-01")


@pytest.mark.slow
def test_the_commands_of_the_tuning_guide_run():
    """On tiny stand-ins for its models."""
    Path("onnx").mkdir()
    shape = ["batch", "tokens"]
    ports = {"input_ids": (TensorProto.INT64, shape)}, {"y": (TensorProto.FLOAT, shape)}
    for name in ("model", "model_quantized"):
        cast = helper.make_node("Cast", ["input_ids"], ["y"], to=TensorProto.FLOAT)
        save(Path(f"onnx/{name}.onnx"), [cast], *ports)
    page = (PROJECT / "docs/guides/tuning.md").read_text()
    commands = re.findall(r"^\$ nputrace record (.*)", page, re.MULTILINE)
    assert [record(*shlex.split(arguments)).exit_code for arguments in commands] == [0, 0]
