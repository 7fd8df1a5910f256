"""Load a model under ONNX Runtime or OpenVINO, run it, and write its capture."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from nputrace._record.model_inputs import InputError, ModelInput
from nputrace._record.model_job import ModelJob

_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "str"}


class OnnxRuntimeModel:
    def __init__(self, job: ModelJob) -> None:
        runtime, self._job = import_module("onnxruntime"), job
        runtime.disable_telemetry_events()
        self.version = runtime.__version__
        options = runtime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{job.directory}/profile"
        options.intra_op_num_threads = job.threads
        if job.takes_turns:  # idle threads would spin, and slow the other side
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        known = {p.removesuffix("ExecutionProvider"): p for p in runtime.get_available_providers()}
        wanted = job.device.lower()
        provider = next((p for n, p in known.items() if wanted in (n.lower(), p.lower())), None)
        if not provider:
            raise InputError(f"ONNX Runtime has no provider {job.device}, only {', '.join(known)}")
        self._session = runtime.InferenceSession(job.model, options, [(provider, job.options)])
        self._session.disable_fallback()
        if provider not in self._session.get_providers():
            raise RuntimeError(f"{provider} did not start, so the CPU would have run all of it")
        self.signature = []
        for one in self._session.get_inputs():
            kind = one.type.removeprefix("tensor(").removesuffix(")")
            self.signature.append(ModelInput(one.name, (*one.shape,), _ONNX_TYPES.get(kind, kind)))

    def start(self, inputs: dict[str, Any]) -> Callable[[], object]:
        self._infer = partial(self._session.run, None, inputs)
        return self._infer

    def end_profiling(self) -> Callable[[], object]:
        """Write the capture, and return what runs the model without the profiler."""
        Path(self._session.end_profiling()).rename(_capture_of(self._job))
        return self._infer


class OpenVinoModel:
    def __init__(self, job: ModelJob) -> None:
        runtime, self._job = import_module("openvino"), job
        self.version = runtime.__version__.partition("-")[0]
        self._core, self._device = runtime.Core(), job.device.upper()
        self._model = self._core.read_model(job.model)
        self.signature = list(map(_port_input, self._model.inputs))
        self._first: list[Any] = []
        self._timed: list[dict[str, int]] = []

    def start(self, inputs: dict[str, Any]) -> Callable[[], object]:
        self._inputs = list(inputs.values())
        self._model.reshape({n: list(array.shape) for n, array in enumerate(self._inputs)})
        self._request = self._compile(profiled=True)
        return self._infer_profiled

    def _compile(self, profiled: bool) -> Any:
        options = {"PERF_COUNT": profiled, "PERFORMANCE_HINT": "LATENCY"}
        if self._device == "CPU":
            options |= {"INFERENCE_NUM_THREADS": self._job.threads, "ENABLE_CPU_PINNING": False}
        compiled = self._core.compile_model(self._model, self._device, options | self._job.options)
        return compiled.create_infer_request()

    def _infer_profiled(self) -> None:
        start_ns = time.time_ns()
        self._request.infer(self._inputs)
        end_ns = start_ns + round(self._request.latency * 1e6)
        self._timed.append(
            {"thread": os.getpid(), "start_unix_ns": start_ns, "end_unix_ns": end_ns}
        )
        self._first = self._first or self._request.profiling_info

    def end_profiling(self) -> Callable[[], object]:
        """Write the capture, and return what runs the model without the profiler."""
        nodes = list(map(self._node, self._first, self._request.profiling_info))
        report = {"nodes": nodes, "total_real_time": round(sum(n["real_time"] for n in nodes), 3)}
        capture = {"timed_inferences": self._timed, "pid": os.getpid(), "avg_performance": report}
        _capture_of(self._job).write_text(json.dumps(capture))
        # The first request stays: OpenVINO 2026 can crash on freeing one that has a text input.
        return partial(self._compile(profiled=False).infer, self._inputs)

    def _node(self, first: Any, last: Any) -> dict[str, Any]:
        """The CPU's counters are means over all inferences, so the warm-up is taken out of them."""
        node = {"name": last.node_name, "node_type": last.node_type, "exec_type": last.exec_type}
        for clock in ("real_time", "cpu_time"):
            first_ms, time_ms = (getattr(one, clock).total_seconds() * 1e3 for one in (first, last))
            if self._device == "CPU":
                time_ms = max(time_ms * len(self._timed) - first_ms, 0) / (len(self._timed) - 1)
            node[clock] = round(time_ms, 3)
        return {**node, "status": last.status.name}


def _capture_of(job: ModelJob) -> Path:
    return Path(job.directory, f"{Path(job.model).stem.lstrip('.')}.json")


def _port_input(port: Any) -> ModelInput:
    shape, dimensions = port.partial_shape, None
    if shape.rank.is_static:
        dimensions = tuple(size.get_length() if size.is_static else None for size in shape)
    is_text = port.element_type.get_type_name() == "string"
    name = port.any_name if port.names else port.node.friendly_name
    return ModelInput(name, dimensions, "str" if is_text else port.element_type.to_dtype().name)
