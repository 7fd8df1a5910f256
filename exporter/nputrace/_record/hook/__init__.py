"""The hook that profiles ONNX Runtime and OpenVINO from inside the user's own Python program.

That program may have its own environment, so this package uses only the standard library of Python
3.8, and imports its own modules by relative names. It reports its faults as warnings, and never
raises them into the program.
"""

from __future__ import annotations

import atexit
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

#: The name under which `startup/sitecustomize.py` loads this package.
ALIAS = "_nputrace_hook"
STARTUP = str(Path(__file__).with_name("startup"))
#: This variable names a directory in which `record` and the hook exchange the three files below.
VARIABLE = "NPUTRACE_HOOK"
ORDERS, WARNINGS, PAUSE = "orders.json", "warnings", "pause"

_PATCHES = {"onnxruntime": ".onnx_sessions", "openvino": ".openvino_requests"}


def new_name() -> str:
    """Return a unique name for a recording, from the time and a random suffix."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"


def install_for_record() -> None:
    """Install the hook with the settings that the parent `nputrace record` left in a file."""
    exchange = Path(os.environ[VARIABLE])

    def orders() -> Any:
        return json.loads((exchange / ORDERS).read_bytes())

    @lru_cache(1000)  # each is said once
    def warn(message: str) -> None:
        with suppress(OSError), (exchange / WARNINGS).open("a", errors="replace") as file:
            print(message, file=file)

    given = orders()
    install(
        directory=Path(given["directory"]),
        name=given["name"],
        sample=given["sample"],
        describe=lambda: orders()["sidecar"],
        warn=warn,
        is_paused=(exchange / PAUSE).exists,
    )
    before(os, "execv", _stay_first_on_the_path)


def install(**options: Any) -> None:
    """Patch each runtime, now or when it is imported. The options are for `ProcessRecorder`."""
    recorder: Any = None

    def patch(runtime: ModuleType) -> None:
        nonlocal recorder
        if not recorder:  # most processes import no runtime, and should start quickly
            recorder = import_module(".captures", __name__).ProcessRecorder(**options)
            _finish_at_the_end(recorder)
        with recorder.contained(f"{runtime.__name__} cannot be profiled"):
            import_module(_PATCHES[runtime.__name__], __name__).patch(runtime, recorder)

    sys.meta_path.insert(0, _ImportWatcher(patch))
    for name in _PATCHES.keys() & sys.modules.keys():
        patch(sys.modules[name])


class _ImportWatcher:
    """Calls a function with each runtime's module once it has been imported."""

    def __init__(self, imported: Callable[[ModuleType], None]) -> None:
        self._imported = imported

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _PATCHES:
            return None
        others = [each for each in sys.meta_path if hasattr(each, "find_spec")]
        specs = (each.find_spec(name, path, target) for each in others[others.index(self) + 1 :])
        spec: Any = next(filter(None, specs), None)

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # a zip file has one loader for all its modules
                with suppress(Exception):
                    self._imported(module)

        with suppress(AttributeError):
            execute, spec.loader.exec_module = spec.loader.exec_module, execute_and_patch
        return spec  # type: ignore[no-any-return]


def before(owner: Any, name: str, action: Callable[..., object]) -> None:
    """Patch the function `owner.name` so that it first calls `action` with the same arguments.

    Any exception from `action` is ignored.
    """
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        with suppress(Exception):
            action(*arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, name, wrapper)


def _stay_first_on_the_path(*_: object) -> None:
    """Put the hook first on PYTHONPATH again, before the program replaces itself with another.

    `opentelemetry-instrument` puts its own `sitecustomize` first, which would hide this one.
    """
    entries = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(sorted(entries, key=lambda e: e != STARTUP))


def _finish_at_the_end(recorder: Any) -> None:
    """Arrange for the open captures to be written when the process exits, execs or gets SIGTERM."""

    def write_and_die() -> None:
        recorder.write_all()
        os.kill(os.getpid(), signal.SIGTERM)

    def on_terminate(number: int, _: object) -> None:
        if signal.getsignal(number) is not on_terminate:
            return  # the program's own handler calls the one that it replaced
        signal.signal(number, signal.SIG_DFL)
        if not recorder.is_writing():
            write_and_die()
        else:  # the interrupted write must end first
            with suppress(RuntimeError):
                threading.Thread(target=write_and_die).start()

    def on_raise(number: int) -> None:
        if number in (signal.SIGINT, signal.SIGTERM) and signal.getsignal(number) == signal.SIG_DFL:
            recorder.write_all()

    atexit.register(recorder.finish)
    before(os, "_exit", lambda *_: recorder.finish())  # how `multiprocessing` ends a worker
    before(os, "execv", lambda *_: recorder.write_all())
    before(signal, "raise_signal", on_raise)  # how uvicorn ends
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with suppress(ValueError):  # only the main thread can set a handler
            signal.signal(signal.SIGTERM, on_terminate)
