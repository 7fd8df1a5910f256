"""Choose which of a program's model calls to profile, and write them as a series of capture files.

The program's threads take no lock. Each adds its call to the model's open capture, and then checks
that this is still the open one. A background thread replaces captures that are full or old, and
writes each once its calls have ended.
"""

from __future__ import annotations

import json
import os
import random
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

#: A capture ends this long after its first call, or sooner if it is full.
ROTATE_AFTER_S = 20.0
#: ONNX Runtime holds a profile in memory, and stops all Python threads while it writes one.
TARGET_BYTES = 32 << 20
FIRST_CALLS, MAX_CALLS = 200, 5000
_TICK_S, _LAST_CALLS_S = 0.5, 2.0


class OpenCapture:
    """The profiled calls that will go into one capture file. It has a hidden name until written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        #: Each is an entry of the sidecar's list.
        self.calls: list[dict[str, Any]] = []
        #: The calls that are under way, by their `id`.
        self.running: dict[int, dict[str, Any]] = {}
        self.first_call_at = float("inf")

    def end(self, call: dict[str, Any]) -> None:
        call.setdefault("end_unix_ns", time.time_ns())
        self.running.pop(id(call), None)

    def is_busy(self) -> bool:
        return bool(self.running)

    def write(self) -> dict[str, Any]:
        """Write the file at `path`, and return any further members of its sidecar."""
        raise NotImplementedError


class ProfiledModel:
    """A model that the program has loaded, with the capture that its calls currently go to."""

    def __init__(self, recorder: ProcessRecorder, name: str, about: dict[str, str]) -> None:
        self.recorder, self.name, self.about = recorder, name, about
        self.number = next(recorder.numbers)
        self.capture: OpenCapture | None = None
        self.max_calls, self.opening_s = FIRST_CALLS, 0.0
        #: Set once no more of its calls will be profiled.
        self.has_ended = False
        recorder.models.append(self)

    def open(self, path: Path) -> OpenCapture:
        raise NotImplementedError

    def poll(self) -> None:
        """Mark finished asynchronous calls as ended, for runtimes that give no callback."""

    def after_fork(self) -> None:
        """In a forked child, drop the open capture, since the parent process will write it."""
        self.capture = None

    def begin(self, context: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        """Register a model call that is starting. Return the open capture and the call's record.

        Return None if the model is no longer being profiled.
        """
        recorder = self.recorder
        while not (self.has_ended or recorder.has_ended):
            recorder.start_thread()
            capture = self.capture
            if not capture or len(capture.calls) >= self.max_calls * 3 // 2:
                recorder.replace(self, capture)  # waiting here keeps memory bounded
                recorder.write_retired()
                continue
            call = {"thread": threading.get_native_id(), "start_unix_ns": time.time_ns(), **context}
            capture.running[id(call)] = call
            if capture is self.capture:
                capture.calls.append(call)
                capture.first_call_at = min(capture.first_call_at, time.monotonic())
                return capture, call
            capture.end(call)
        return None

    def is_due(self, capture: OpenCapture) -> bool:
        # A model that compiles slowly should not spend most of its time on that.
        age_s = max(ROTATE_AFTER_S, 5 * self.opening_s)
        is_old = time.monotonic() > capture.first_call_at + age_s
        return is_old or len(capture.calls) >= self.max_calls


class ProcessRecorder:
    """Samples the model calls of one process, and rotates and writes the captures of its models."""

    def __init__(
        self,
        directory: Path,
        name: str,
        sample: float,
        describe: Callable[[], dict[str, Any]],
        warn: Callable[[str], None],
        is_paused: Callable[[], bool] = bool,
    ) -> None:
        """Record into `directory`, with `name` in each file's name.

        `describe` returns the members that every sidecar gets.
        """
        self._directory, self._name, self._describe = directory, name, describe
        self.sample = self._share = sample
        self.warn, self._is_paused = warn, is_paused
        self.models: list[ProfiledModel] = []
        self.numbers, self._files = count(1), count(1)
        self.has_ended = False
        self._begin_process()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self._writing.acquire(),
                after_in_parent=lambda: self._writing.release(),
                after_in_child=self._begin_process,
            )

    def _begin_process(self) -> None:
        for model in self.models:
            model.after_fork()
        self._random = random.Random().random  # the program's own sequence stays as it is
        self._writing = threading.RLock()
        self.retired: list[tuple[ProfiledModel, OpenCapture]] = []
        self._thread: threading.Thread | None = None

    @contextmanager
    def contained(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.warn(f"{consequence}: {' '.join(str(error).split()) or type(error).__name__}")

    def choose(self) -> dict[str, Any] | None:
        """Decide whether to profile a call. Return None if not, or else its W3C trace context.

        The context is empty if no OpenTelemetry span is current.
        """
        if self._random() >= self._share:
            return None
        try:
            span = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
            if not span.is_valid:
                return {}
            if not span.trace_flags.sampled:
                return None
            context = {"traceparent": f"00-{span.trace_id:032x}-{span.span_id:016x}-01"}
            state = span.trace_state.to_header()
            return {**context, "tracestate": state} if 0 < len(state) <= 512 else context
        except Exception:  # the program may not use OpenTelemetry at all
            return {}

    def start_thread(self) -> None:
        if not self._thread:
            self._thread = threading.Thread(target=self._rotate, name="nputrace", daemon=True)
            with self.contained("captures will be late"):
                self._thread.start()

    def _rotate(self) -> None:
        while not self.has_ended:
            time.sleep(_TICK_S)
            with self.contained("captures may be late"):
                self._share = 0 if self._is_paused() else self.sample
                for model in list(self.models):
                    model.poll()
                    capture = model.capture
                    if model.has_ended or (capture and model.is_due(capture)):
                        self.replace(model, capture)
                    if model.has_ended and not model.capture:
                        self._forget(model)
                self.write_retired()

    def _forget(self, model: ProfiledModel) -> None:
        if all(model is not owner for owner, _ in self.retired):
            self.models.remove(model)

    def replace(self, model: ProfiledModel, old: OpenCapture | None, reopen: bool = True) -> None:
        """Open a model's next capture, and then queue the `old` one for writing.

        In that order, no call is missed. Nothing happens if another thread has already replaced
        `old`.
        """
        with self._writing:
            if model.capture is not old:
                return
            new = None
            if reopen and not (model.has_ended or self.has_ended):
                with self.contained(f"{model.name} is not profiled from here on"):
                    stem = re.sub(r"[^\w-]", "_", model.name)[:60]
                    name = f".{stem}-{self._name}-{os.getpid()}-{next(self._files):06}.json"
                    self._directory.mkdir(parents=True, exist_ok=True)
                    began = time.monotonic()
                    new = model.open(self._directory / name)
                    model.opening_s = time.monotonic() - began
                model.has_ended |= not new
            model.capture = new
            if old:
                self.retired.append((model, old))

    def write_retired(self, even_if_busy: bool = False) -> None:
        with self._writing:
            for model, capture in list(self.retired):
                is_ready = even_if_busy or not capture.is_busy()
                if is_ready and (model, capture) in self.retired:  # a finalizer may have come first
                    self.retired.remove((model, capture))
                    with self.contained(f"a capture of {model.name} is lost"):
                        self._write(model, capture)

    def _write(self, model: ProfiledModel, capture: OpenCapture) -> None:
        """Write a finished capture and its sidecar.

        The capture gets its visible name last, since a daemon reads it as soon as it appears.
        """
        path = capture.path.with_name(capture.path.name[1:])
        try:
            members = capture.write()
            if not capture.calls:
                return
            fitting = TARGET_BYTES * len(capture.calls) // capture.path.stat().st_size
            model.max_calls = max(2, min(fitting, MAX_CALLS))
            given = self._describe()
            sidecar = {"version": 1, "model": model.name, "run": self._name, **given, **members}
            process = {"npu.run.process": f"{self._name}-{os.getpid()}"}
            sidecar["attributes"] = {**model.about, **process, **given.get("attributes", {})}
            sidecar["calls"] = [dict(call) for call in capture.calls]
            Path(f"{path}.nputrace.json").write_text(json.dumps(sidecar))
            capture.path.replace(path)
        finally:
            capture.path.unlink(missing_ok=True)

    def is_writing(self) -> bool:
        """Return whether this very thread is opening or writing a capture."""
        return self._writing._is_owned()  # type: ignore[attr-defined, no-any-return]

    def write_all(self) -> None:
        """Write every capture now, after a short wait for the calls of other threads."""
        deadline = time.monotonic() + _LAST_CALLS_S
        with self.contained("the last captures are lost"):
            for model in list(self.models):
                self.replace(model, model.capture, reopen=False)
            while self.retired and time.monotonic() < deadline:
                for model, _ in list(self.retired):
                    model.poll()
                self.write_retired()
                time.sleep(0.01)
            self.write_retired(even_if_busy=True)

    def finish(self) -> None:
        self.has_ended = True
        self.write_all()
