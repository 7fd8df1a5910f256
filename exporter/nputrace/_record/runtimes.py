"""Load a model under ONNX Runtime or OpenVINO, run it, and write its capture."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from nputrace._record.hook.openvino_requests import node_of, write_report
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
        """Write the capture, and return a function that runs one inference without the profiler."""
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
        call = {"thread": os.getpid(), "start_unix_ns": start_ns, "end_unix_ns": end_ns}
        self._timed.append(call)
        self._first = self._first or self._request.profiling_info

    def end_profiling(self) -> Callable[[], object]:
        """Write the capture, and return a function that runs one inference without the profiler."""
        nodes = list(map(self._node, self._first, self._request.profiling_info))
        write_report(_capture_of(self._job), self._timed, nodes)
        # The first request stays: OpenVINO 2026 can crash on freeing one that has a text input.
        return partial(self._compile(profiled=False).infer, self._inputs)

    def _node(self, first: Any, last: Any) -> dict[str, Any]:
        """Return a node's mean times, given its counters after the first and the last inference.

        On the CPU the counters are running means, so the first inference, a warm-up, is subtracted.
        """
        warm_up, node, count = node_of(first), node_of(last), len(self._timed)
        if self._device == "CPU":
            for clock in ("real_time", "cpu_time"):
                node[clock] = round(max(node[clock] * count - warm_up[clock], 0) / (count - 1), 3)
        return node


def _capture_of(job: ModelJob) -> Path:
    return Path(job.directory, f"{Path(job.model).stem.lstrip('.')}.json")


def _port_input(port: Any) -> ModelInput:
    shape, dimensions = port.partial_shape, None
    if shape.rank.is_static:
        dimensions = tuple(size.get_length() if size.is_static else None for size in shape)
    is_text = port.element_type.get_type_name() == "string"
    name = port.any_name if port.names else port.node.friendly_name
    return ModelInput(name, dimensions, "str" if is_text else port.element_type.to_dtype().name)
