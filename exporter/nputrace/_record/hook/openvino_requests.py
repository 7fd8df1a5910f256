"""Profile OpenVINO by turning on its per-layer counters, and timing the sampled calls.

The counters are running means since the model was compiled, so they say nothing about one call. A
capture therefore lists each call's latency, and has the layers' mean times once.
"""

from __future__ import annotations

import json
import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from .captures import MAX_CALLS, OpenCapture, ProcessRecorder, ProfiledModel


class _CountersCapture(OpenCapture):
    counters: Any = ()

    def write(self) -> dict[str, Any]:
        self.calls = [call for call in self.calls if "end_unix_ns" in call]
        keys = "thread", "start_unix_ns", "end_unix_ns", "failed"
        inferences = [{key: call[key] for key in keys if key in call} for call in self.calls]
        for call in self.calls:
            call.pop("failed", None)
        write_report(self.path, inferences, list(map(node_of, self.counters)))
        return {}


def node_of(counter: Any) -> dict[str, Any]:
    """Return a node's counters as `benchmark_app` writes them, in milliseconds."""
    return {
        "name": counter.node_name,
        "node_type": counter.node_type,
        "status": counter.status.name,
        "exec_type": counter.exec_type,
        "real_time": round(counter.real_time.total_seconds() * 1000, 3),
        "cpu_time": round(counter.cpu_time.total_seconds() * 1000, 3),
    }


def write_report(path: Path, inferences: list[dict[str, Any]], nodes: list[dict[str, Any]]) -> None:
    means = {"nodes": nodes, "total_real_time": round(sum(node["real_time"] for node in nodes), 3)}
    report = {"timed_inferences": inferences, "pid": os.getpid(), "avg_performance": means}
    path.write_text(json.dumps(report))


class _CountedModel(ProfiledModel):
    """A compiled OpenVINO model whose performance counters are on.

    Each asynchronous call in progress is kept under a *slot*, which identifies its inference
    request.
    """

    def __init__(self, recorder: ProcessRecorder, name: str, about: dict[str, str]) -> None:
        super().__init__(recorder, name, about)
        self.max_calls = MAX_CALLS
        self.after_fork()

    def open(self, path: Path) -> OpenCapture:
        return _CountersCapture(path)

    def after_fork(self) -> None:
        super().after_fork()
        self._lock = threading.RLock()
        #: By slot, the request whose asynchronous call has not yet been seen to end.
        self.started: dict[object, tuple[Any, Any, dict[str, Any]]] = {}

    def poll(self) -> None:
        for slot in list(self.started):
            self.settle(slot)

    def settle(self, slot: object) -> None:
        """Record the end of the asynchronous call in this slot, if it has finished.

        OpenVINO reports a negative latency while a request is still running.
        """
        with self._lock:
            if slot in self.started and self.started[slot][0].latency > 0:
                _end(*self.started.pop(slot))


def _end(request: Any, capture: _CountersCapture, call: dict[str, Any]) -> None:
    with suppress(Exception):
        call["end_unix_ns"] = call["start_unix_ns"] + round(request.latency * 1e6)
        capture.counters = request.profiling_info
    capture.end(call)


class _Tag:
    """Links a compiled model and its requests to their recording.

    When the last of them is garbage-collected, so is the tag, and that ends the recording.
    """

    def __init__(self, model: _CountedModel) -> None:
        self.model = model
        weakref.finalize(self, setattr, model, "has_ended", True).atexit = False


def patch(openvino: Any, recorder: ProcessRecorder) -> None:
    core, native, choose = openvino.Core, openvino._pyopenvino, recorder.choose
    about = {"npu.runtime.version": openvino.__version__.partition("-")[0]}
    read_model, create_request = core.read_model, openvino.CompiledModel.create_infer_request
    create_queue, infer = openvino.AsyncInferQueue.__init__, native.InferRequest.infer
    names: Any = weakref.WeakKeyDictionary()

    def name_of(model: Any) -> str:
        if isinstance(model, (str, Path)):
            return Path(model).stem
        if isinstance(model, openvino.Model):
            return str(names.get(model) or model.get_friendly_name())
        return "model"

    def read_and_name(self: Any, model: Any, *arguments: Any, **named: Any) -> Any:
        read = read_model(self, model, *arguments, **named)
        with suppress(Exception):
            names[read] = name_of(model) if isinstance(model, (str, Path)) else None
        return read

    def with_counters(method: Any, first: str) -> Any:
        def compile_and_tag(self: Any, *arguments: Any, **named: Any) -> Any:
            given = {**dict(zip((first, "device_name", "config"), arguments)), **named}
            compiled = None
            with suppress(Exception):
                config = {**(given.get("config") or {}), "PERF_COUNT": True}
                compiled = method(self, **{**given, "config": config})
            if compiled is None:  # the device has no counters, or the fault is the program's
                compiled = method(self, *arguments, **named)
            with recorder.contained("a model is not profiled"):
                compiled._nputrace = _Tag(_CountedModel(recorder, name_of(given[first]), about))
            return compiled

        return compile_and_tag

    def create_tagged_request(compiled: Any) -> Any:
        request = create_request(compiled)
        request._nputrace = getattr(compiled, "_nputrace", None)
        return request

    def create_tagged_queue(queue: Any, model: Any, *arguments: Any, **named: Any) -> None:
        create_queue(queue, model, *arguments, **named)
        queue._nputrace = getattr(model, "_nputrace", None)

    def timed_infer(request: Any, *arguments: Any, **named: Any) -> Any:
        tag = getattr(request, "_nputrace", None)
        if tag and tag.model.started:
            tag.model.settle((id(request), None))
        if not tag or (context := choose()) is None or not (begun := tag.model.begin(context)):
            return infer(request, *arguments, **named)
        capture, call = begun
        try:
            outputs = infer(request, *arguments, **named)
        except BaseException:
            call["failed"] = True
            capture.end(call)
            raise
        _end(request, capture, call)
        return outputs

    def timed(start: Any, is_queue: bool) -> Any:
        def start_async(owner: Any, *arguments: Any, **named: Any) -> Any:
            tag = getattr(owner, "_nputrace", None)
            context = choose() if tag else None
            if not tag or (context is None and not tag.model.started):
                return start(owner, *arguments, **named)
            model, number = tag.model, owner.get_idle_request_id() if is_queue else None
            model.settle(slot := (id(owner), number))
            if context is None or slot in model.started or not (begun := model.begin(context)):
                return start(owner, *arguments, **named)
            capture, call = begun
            with model._lock:  # its callback may start the request again at once
                try:
                    start(owner, *arguments, **named)
                except BaseException:
                    call["failed"] = True
                    capture.end(call)
                    raise
                model.started[slot] = owner[number] if is_queue else owner, capture, call
            return None

        return start_async

    core.read_model = read_and_name
    core.compile_model = with_counters(core.compile_model, "model")
    core.import_model = with_counters(core.import_model, "model_stream")
    openvino.CompiledModel.create_infer_request = create_tagged_request
    openvino.AsyncInferQueue.__init__ = create_tagged_queue
    native.InferRequest.infer = timed_infer
    native.InferRequest.start_async = timed(native.InferRequest.start_async, False)
    native.AsyncInferQueue.start_async = timed(native.AsyncInferQueue.start_async, True)
