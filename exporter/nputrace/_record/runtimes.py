"""Load a model under ONNX Runtime or OpenVINO, and write what its own profiler would."""

import statistics
from collections.abc import Callable, Sequence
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

    def end_profiling(self, latencies_ns: Sequence[int]) -> Callable[[], object]:
        """Write the capture, and return what runs the model without the profiler."""
        profile = Path(self._session.end_profiling())
        profile.rename(profile.with_name(f"{Path(self._job.model).stem.lstrip('.')}.json"))
        return self._infer


class OpenVinoModel:
    """Its capture is the two reports that benchmark_app writes."""

    def __init__(self, job: ModelJob) -> None:
        runtime, self._job = import_module("openvino"), job
        self.version = runtime.__version__.partition("-")[0]
        self._core, self._device = runtime.Core(), job.device.upper()
        self._model = self._core.read_model(job.model)
        self.signature = list(map(_port_input, self._model.inputs))
        self._first: list[Any] = []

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
        self._request.infer(self._inputs, share_inputs=True, share_outputs=True)
        self._first = self._first or self._request.profiling_info

    def end_profiling(self, latencies_ns: Sequence[int]) -> Callable[[], object]:
        """Write the capture, and return what runs the model without the profiler."""
        directory = Path(self._job.directory)
        counters = self._counters(len(latencies_ns))
        (directory / "benchmark_average_counters_report.csv").write_text(counters, "utf-8")
        (directory / "benchmark_report.csv").write_text(self._report(latencies_ns), "utf-8")
        self._request = self._compile(profiled=False)
        return partial(self._request.infer, self._inputs, share_inputs=True, share_outputs=True)

    def _counters(self, count: int) -> str:
        """The CPU's counters are means over all inferences, so the warm-up is taken out of them."""
        rows, total_ms = ["layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms)"], 0.0
        for first, node in zip(self._first, self._request.profiling_info, strict=True):
            times_ms = []
            for clock in ("real_time", "cpu_time"):
                time_ms, first_ms = (getattr(n, clock).total_seconds() * 1e3 for n in (node, first))
                if self._device == "CPU":
                    time_ms = max(time_ms * count - first_ms, 0) / (count - 1)
                times_ms.append(round(time_ms, 3))
            total_ms += times_ms[0]
            cells = node.node_name, node.status, node.node_type, node.exec_type
            rows.append(";".join([*map(str, cells), *(f"{ms:.3f}" for ms in times_ms)]))
        return "\n".join([*rows, f"Total;;;;{total_ms:.3f};{total_ms:.3f}", ""])

    def _report(self, latencies_ns: Sequence[int]) -> str:
        first_ms, *later_ms = (time_ns / 1e6 for time_ns in latencies_ns)
        figures = {
            "first inference time (ms)": first_ms,
            "latency (ms)": statistics.median(later_ms),
            "avg latency": statistics.fmean(later_ms),
            "min latency": min(later_ms),
            "max latency": max(later_ms),
            "throughput": 1e3 / statistics.fmean(later_ms),
        }
        lines = ["Configuration setup", f"target device;{self._device}", "Execution results"]
        lines.append(f"total number of iterations;{len(later_ms)}")
        return "\n".join([*lines, *(f"{name};{n:.6f}" for name, n in figures.items()), ""])


def _port_input(port: Any) -> ModelInput:
    shape, dimensions = port.partial_shape, None
    if shape.rank.is_static:
        dimensions = tuple(size.get_length() if size.is_static else None for size in shape)
    is_text = port.element_type.get_type_name() == "string"
    name = port.any_name if port.names else port.node.friendly_name
    return ModelInput(name, dimensions, "str" if is_text else port.element_type.to_dtype().name)
