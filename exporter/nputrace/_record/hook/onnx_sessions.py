"""Profile ONNX Runtime by running sampled calls on a *twin*, a profiled copy of the session.

A session can write only one profile in its life, so each capture gets a new twin. The program's own
session serves the other calls at full speed. The patches are on the native class, so the Python
class's checks and its fallback to another provider still apply.
"""

from __future__ import annotations

import ctypes
import mmap
import re
import shutil
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import before
from .captures import MAX_CALLS, OpenCapture, ProcessRecorder, ProfiledModel

_RUNS = ("run", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")
#: A copy of a session's options lacks what these methods added, so they are called on it again.
_ADDITIONS = re.compile("register_custom_ops|add_provider|add_external_init|set_provider_selection")
#: Op types as .onnx and .ort files encode them. A twin would draw other numbers than the session.
_RANDOM = b"RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli"
_RANDOM_OPS = [
    form % (len(name), name) for name in _RANDOM.split() for form in (b'"%c%s', b"%c\0\0\0%s\0")
]
#: Providers and options with which a session keeps buffers or a cache from one call to the next.
_STATEFUL = re.compile(r"WebGpu|(?:cuda_graph|hip_graph|causallm)\w*': '(?:1|true)'", re.IGNORECASE)
#: Otherwise an idle twin's threads spin, and slow the calls that are not profiled.
_STOP_SPINNING = "session.force_spinning_stop"


def _keep_forever(session: object) -> None:
    """Leak a session on purpose, so that it is never destroyed.

    Destroying it would wait for its threads, which may be busy, or may not exist after a fork.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


class _TwinCapture(OpenCapture):
    def __init__(self, path: Path, twin: Any) -> None:
        super().__init__(path)
        self.twin, self.quiet_at = twin, 0.0

    def is_busy(self) -> bool:
        return super().is_busy() or time.monotonic() < self.quiet_at

    def write(self) -> dict[str, Any]:
        if self.is_busy():
            _keep_forever(self.twin)
        twin, self.twin = self.twin, None
        Path(twin.end_profiling()).replace(self.path)
        return _clock_of(twin, self.calls)


def _clock_of(session: Any, calls: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the sidecar's `clock_zero_unix_ns`, the Unix time at which a session's profile began.

    This also corrects `calls` in place: a call cannot start before the previous one on its thread
    has ended, although an asynchronous call may have been queued earlier.
    """
    free_at: dict[int, int] = {}
    for call in sorted((c for c in calls if "end_unix_ns" in c), key=lambda c: c["end_unix_ns"]):
        call["start_unix_ns"] = max(call["start_unix_ns"], free_at.get(call["thread"], 0))
        free_at[call["thread"]] = call["end_unix_ns"]
    zero_ns = session.get_profiling_start_time_ns
    return {"clock_zero_unix_ns": zero_ns} if zero_ns > 10**18 else {}  # Unix time only on Linux


class _TwinnedModel(ProfiledModel):
    """A session whose sampled calls run on a profiled copy, since its own profiling is off."""

    build: Callable[[Path], Any]
    session: Callable[[], Any]

    def open(self, path: Path) -> OpenCapture:
        return _TwinCapture(path, self.build(path))

    def after_fork(self) -> None:
        _keep_forever((self.capture, self.session(), self.recorder.retired))
        super().after_fork()

    def run(self, method: Any, session: Any, context: Any, *arguments: Any, **named: Any) -> Any:
        if begun := self.begin(context):
            capture, call = begun
            try:
                return _detached(method(capture.twin, *arguments, **named))
            except Exception:
                pass  # if the fault is the program's, its own session now raises it
            finally:
                capture.end(call)
        return method(session, *arguments, **named)

    def run_async(self, method: Any, session: Any, context: Any, *arguments: Any) -> Any:
        names, feeds, callback, *rest = arguments
        if not (begun := self.begin(context)):
            return method(session, *arguments)
        capture, call = begun

        def on_done(outputs: Any, *others: Any) -> None:
            call.update(thread=threading.get_native_id(), end_unix_ns=time.time_ns())
            try:
                callback(_detached(outputs), *others)
            finally:
                capture.quiet_at = time.monotonic() + 0.2  # the twin's thread is still in Python
                capture.end(call)

        try:
            return method(capture.twin, names, feeds, on_done, *rest)
        except Exception:
            capture.end(call)
        return method(session, *arguments)


def _detached(outputs: Any) -> Any:
    """Return a call's outputs with the NumPy arrays copied.

    An original array that the program held on to would keep all of the profiled session's memory
    alive.
    """
    if type(outputs) is not list:
        return outputs
    return [each.copy() if type(each).__name__ == "ndarray" else each for each in outputs]


class _CopiedCapture(OpenCapture):
    def __init__(self, path: Path, model: _SelfProfiledModel) -> None:
        super().__init__(path)
        self._model = model

    def write(self) -> dict[str, Any]:
        self._model.has_ended = True
        if not (session := self._model.session()):
            return {}
        shutil.copyfile(self._model.end_profiling(session), self.path)
        return _clock_of(session, self.calls)


class _SelfProfiledModel(ProfiledModel):
    """A session on which the program itself turned profiling on. The hook copies that profile."""

    session: Callable[[], Any]
    end_natively: Callable[[Any], str]
    profile = ""

    def open(self, path: Path) -> OpenCapture:
        self.max_calls = MAX_CALLS
        return _CopiedCapture(path, self)

    def is_due(self, capture: OpenCapture) -> bool:
        return False

    def after_fork(self) -> None:
        self.has_ended = True
        super().after_fork()

    def end_profiling(self, session: Any) -> str:
        self.profile = self.profile or self.end_natively(session)
        return self.profile

    def collect(self) -> None:
        if capture := self.capture:
            capture.running.clear()
            self.recorder.replace(self, capture, reopen=False)
            self.recorder.write_retired()

    def run(self, method: Any, session: Any, context: Any, *arguments: Any, **named: Any) -> Any:
        begun = self.capture and len(self.capture.calls) < MAX_CALLS and self.begin(context)
        try:
            return method(session, *arguments, **named)
        finally:
            if begun:
                begun[0].end(begun[1])

    def run_async(self, method: Any, session: Any, context: Any, *arguments: Any) -> Any:
        return method(session, *arguments)


def _identity(source: str | bytes) -> object:
    if isinstance(source, bytes):
        return None
    status = Path(source).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _entry(options: Any, key: str) -> str | None:
    with suppress(RuntimeError):
        return str(options.get_session_config_entry(key))
    return None


def _has_random_ops(source: str | bytes) -> bool:
    if isinstance(source, bytes):
        return any(op in source for op in _RANDOM_OPS)
    with Path(source).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as m:
        return any(m.find(op) >= 0 for op in _RANDOM_OPS)


def patch(onnxruntime: Any, recorder: ProcessRecorder) -> None:
    native = onnxruntime.capi._pybind_state.InferenceSession
    create, initialize, end = native.__init__, native.initialize_session, native.end_profiling
    about = {"npu.runtime.version": onnxruntime.__version__}
    additions: Any = weakref.WeakKeyDictionary()  # by the options that they were made to
    creations: Any = weakref.WeakKeyDictionary()
    models: dict[int, Any] = {}  # by the `id` of the program's session

    def note_creation(session: Any, options: Any, source: Any, is_path: bool, *rest: Any) -> None:
        create(session, options, source, is_path, *rest)
        with recorder.contained("a model is not profiled"):
            source = str(Path(source).absolute()) if is_path else source
            added = list(additions.get(options, ()))
            creations[session] = added, _identity(source), (source, is_path, *rest)

    def builder(session: Any, providers: tuple[Any, ...]) -> Callable[[Path], Any]:
        added, identity, loading = creations.pop(session)
        if _has_random_ops(loading[0]) or _STATEFUL.search(str(session.get_provider_options())):
            cause = "it draws random numbers or keeps state, so a twin could change its results"
            raise ValueError(f"{cause}; set enable_profiling in its SessionOptions")
        options, expected = session.session_options, session.get_providers()
        for method, arguments in added:
            getattr(options, method)(*arguments)
        # The program's session has already logged its warnings and saved its optimised model.
        options.enable_profiling, options.log_severity_level = True, 4
        options.optimized_model_filepath = ""
        if _entry(options, "ep.context_enable") == "1":
            raise ValueError("it is being compiled to a context file")
        if not _entry(options, _STOP_SPINNING):
            options.add_session_config_entry(_STOP_SPINNING, "1")

        def build(path: Path) -> Any:
            options.profile_file_prefix = str(path)
            create(twin := native.__new__(native), options, *loading)
            initialize(twin, *providers)
            if (_identity(loading[0]), twin.get_providers()) != (identity, expected):
                Path(end(twin)).unlink()
                raise ValueError("its file or its providers have changed since it was loaded")
            return twin

        return build

    def initialize_and_watch(session: Any, *providers: Any) -> None:
        initialize(session, *providers)
        name = "a model"
        with recorder.contained(name + " is not profiled"):
            source, is_path, *_ = creations[session][2]
            name = Path(source).stem if is_path else session.model_meta.graph_name or "model"
        with recorder.contained(name + " is not profiled"):
            model: Any
            if session.session_options.enable_profiling:
                model = _SelfProfiledModel(recorder, name, about)
                model.end_natively = end
            else:
                build = builder(session, providers)
                model = _TwinnedModel(recorder, name, about)
                model.build = build
            key = id(session)
            model.session = weakref.ref(
                session, lambda _: setattr(models.pop(key), "has_ended", True)
            )
            models[key] = model
            recorder.replace(model, None)
            recorder.start_thread()

    def divert(name: str, kind: str) -> None:
        method, choose = getattr(native, name), recorder.choose

        def run(session: Any, *arguments: Any, **named: Any) -> Any:
            if (context := choose()) is None or not (model := models.get(id(session))):
                return method(session, *arguments, **named)
            return getattr(model, kind)(method, session, context, *arguments, **named)

        setattr(native, name, run)

    def end_profiling(session: Any) -> Any:
        if not isinstance(model := models.get(id(session)), _SelfProfiledModel):
            return end(session)
        model.collect()
        return model.end_profiling(session)

    def on_delete(wrapper: Any) -> None:
        """Save the profile of a session that the program profiles itself, before it is freed."""
        with suppress(Exception):
            models[id(wrapper._sess)].collect()

    for name in filter(_ADDITIONS.match, dir(onnxruntime.SessionOptions)):

        def note_addition(options: Any, *arguments: Any, name: str = name) -> None:
            additions.setdefault(options, []).append((name, arguments))

        before(onnxruntime.SessionOptions, name, note_addition)
    native.__init__, native.initialize_session = note_creation, initialize_and_watch
    native.end_profiling, onnxruntime.InferenceSession.__del__ = end_profiling, on_delete
    for name in (*_RUNS, "run_async"):
        if hasattr(native, name):
            divert(name, "run" if name in _RUNS else name)
