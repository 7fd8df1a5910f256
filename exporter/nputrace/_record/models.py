"""Record a model file, or compare two by running them alternately.

Each model runs first with its profiler on, and then with it off.
"""

import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from nputrace._config import as_text
from nputrace._model import attributes as attr
from nputrace._model.units import counted
from nputrace._record.directory import RecordError, Recording, RunDirectory, in_rounds
from nputrace._record.machine import describe_machine
from nputrace._record.model_job import ModelJob

#: By a model file's suffix, the runtimes that can run it. The first that is installed does.
RUNTIMES = {
    ".onnx": ("onnxruntime", "openvino"),
    ".ort": ("onnxruntime",),
    **dict.fromkeys((".xml", ".tflite", ".pb", ".pdmodel"), ("openvino",)),
}
#: The runtimes would report their use to their makers. NumPy's threads would only spin.
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_UNPROFILED_WARM_UP = 2


class _Turns(NamedTuple):
    """How many inferences to run: at least `least`, and up to `most` until `seconds` have passed.

    Time spent waiting for a CPU core is not counted, so that a busy machine gets as many
    inferences.
    """

    least: int
    most: int
    seconds: float = 0


#: With the profiler, of which the first is the warm-up, and then without it.
_ALONE = _Turns(6, 31, 10), _Turns(5, 100, 3)
_IN_A_ROUND = _Turns(5, 11, 2), _Turns(15, 500, 0.4)


def choose_runtime(models: Sequence[str], named: str | None) -> str:
    """Return a runtime that is installed, and that can run all the models."""
    fitting = [named] if named else list(RUNTIMES[".onnx"])
    for model in models:
        if not Path(model).is_file():
            raise RecordError(f"{model}: there is no such file; a command goes after --", 2)
        if not (runtimes := RUNTIMES.get(Path(model).suffix.lower(), fitting if named else ())):
            remedy = "name its --runtime, or put a command after --"
            raise RecordError(f"{model} does not end in {', '.join(RUNTIMES)}; {remedy}", 2)
        if not (fitting := [runtime for runtime in fitting if runtime in runtimes]):
            raise RecordError(f"{model} runs only under {runtimes[0]}", 2)
    if installed := next(filter(find_spec, fitting), None):
        return installed
    lines = " or ".join(f"`pip install {runtime}`" for runtime in fitting)
    raise RecordError(f"{models[-1]} needs a runtime that is not installed; run {lines}", 2)


class _Model:
    """A handle on the child process that runs one model. Only `close` ends it, not Ctrl-C."""

    def __init__(self, job: ModelJob, run: RunDirectory) -> None:
        self.job, self.run, self.timed = job, run, list[dict[str, int]]()
        #: The process's first answer: the runtime's version, and the inputs' names and shapes.
        self.facts: dict[str, Any] = {}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nputrace._record.model_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,
        )
        assert self._process.stdout
        self._answers = io.BufferedReader(self._process.stdout)  # type: ignore[type-var]
        self._send(json.dumps(job._replace(directory=str(run.path))))

    def _send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # its answer says why
            self._process.stdin.write(f"{line}\n".encode())

    def ask(self, line: str) -> Any:
        self._send(line)
        return self.answer("" if self.job.inputs else "; if it needs real values, give --inputs")

    def answer(self, remedy: str = "") -> Any:
        model, runtime = self.job.model, self.job.runtime
        if not (line := self._answers.readline()):
            raise RecordError(f"{model}: {runtime} crashed, with status {self._process.wait()}")
        answer = json.loads(line)
        if answer.get("usage"):
            raise RecordError(f"{model}: {answer['error']}", 2)
        if "error" in answer:
            raise RecordError(f"{model}: {runtime} says: {answer['error'].rstrip('.')}{remedy}")
        return answer

    def close(self) -> None:
        with self._process:
            self._process.kill()


def record_models(
    recording: Recording,
    jobs: Sequence[ModelJob],
    rounds: int,
    inferences: int | None,
    say: Callable[[str], None],
) -> None:
    """Record one model, or compare two over several rounds."""
    jobs = [job._replace(takes_turns=len(jobs) > 1) for job in jobs]
    for number, sides in in_rounds(jobs, rounds):
        with ExitStack() as stack:
            runs = [stack.enter_context(recording.run(side, number)) for side in sides]
            models = [stack.enter_context(closing(m)) for m in map(_Model, sides.values(), runs)]
            for model in models:
                model.facts = model.answer()
            if number <= 1:
                _announce(models, say)
            _measure(models, inferences)
        if number:
            say(f"round {number} of {rounds} is done")


def _measure(models: Sequence[_Model], inferences: int | None) -> None:
    """Run the loaded models with the profiler and then without, and fill in their sidecars."""
    profiled, unprofiled = _IN_A_ROUND if len(models) > 1 else _ALONE
    _take_turns(models, profiled)
    for model in models:
        model.ask("end")
    _take_turns(models, _Turns(_UNPROFILED_WARM_UP, _UNPROFILED_WARM_UP))
    _take_turns(models, _Turns(inferences, inferences) if inferences else unprofiled)
    machine = describe_machine()
    for model in models:
        model.run.describe(machine)
        model.run.describe(_members(model))


def _announce(models: Sequence[_Model], say: Callable[[str], None]) -> None:
    """Print each model's runtime, device and input shapes.

    Raise `RecordError` first if a `--shape` names no input or dimension of any of the models.
    """
    names = {name for model in models for name in model.facts["names"] if isinstance(name, str)}
    if unknown := models[0].job.shapes.keys() - names:
        known = ", ".join(sorted(names))
        raise RecordError(f"--shape names {min(unknown)}, which is not one of {known}", 2)
    for model in models:
        job, facts, by_shape = model.job, model.facts, dict[str, list[str]]()
        for name, shape in facts["shapes"].items():
            by_shape.setdefault("x".join(map(str, shape)) or "scalar", []).append(name)
        inputs = [f"{', '.join(names)} {shape}" for shape, names in by_shape.items()]
        where = f"{job.runtime} {facts['version']} on {job.device}"
        say("; ".join([f"{job.model}: {where}, {counted(job.threads, 'thread')}", *inputs]))


def _take_turns(models: Sequence[_Model], turns: _Turns) -> None:
    """Run the models alternately, one inference each, and store the latencies in their `timed`."""
    spent_ns = 0
    for model in models:
        model.timed = []
    for done in range(turns.most):
        if done >= turns.least and spent_ns > turns.seconds * 1e9:
            break
        for model in models:
            model.timed.append(timed := model.ask("infer"))
            spent_ns += timed["latency_ns"] - timed["waited_ns"]


def _members(model: _Model) -> dict[str, Any]:
    """Return a model's sidecar members: its runtime settings and its unprofiled latencies."""
    job, facts = model.job, model.facts
    attributes = {
        "npu.runtime.version": facts["version"],
        attr.RUNTIME_THREADS: job.threads,
        "npu.runtime.device": job.device.upper().removesuffix("EXECUTIONPROVIDER"),
        attr.UNPROFILED_NS: [one["latency_ns"] for one in model.timed],
        attr.WAITED_NS: [one["waited_ns"] for one in model.timed],
    }
    if job.runtime == "openvino":  # whose counters name none
        attributes[attr.DEVICE] = job.device.upper()
        shapes = (f"{name}{shape}" for name, shape in facts["shapes"].items())
        attributes[attr.INPUT_SHAPES] = ",".join(shapes).replace(", ", ",")
    path = Path(as_text(job.model))
    members = {"model": path.stem, "attributes": attributes}
    if path.suffix in (".onnx", ".tflite") and find_spec(path.suffix[1:]):  # its reader's name
        members["graph"] = str(path.absolute())
    return members
