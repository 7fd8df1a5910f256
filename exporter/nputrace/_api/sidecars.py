"""Write a sidecar from inside an application."""

import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from nputrace._export.files import replacing
from nputrace._model.records import SIDECAR_SUFFIX, SIDECAR_VERSION

MAX_CALLS = 1000


def write_sidecar(
    capture: str | os.PathLike[str],
    *,
    model: str | None = None,
    board: str | None = None,
    run: str | None = None,
    link: bool = False,
    attributes: Mapping[str, AttributeValue] | None = None,
    clock_zero_unix_ns: int | None = None,
) -> Path:
    """Make the inference that this thread runs next a child of the current span.

    Call it just before the model runs. Each use adds a call to the sidecar of `capture`, which
    keeps the last 1,000. A capture without times is taken to begin now. With `link`, each inference
    has a trace of its own, which links to that span. Returns the sidecar's path.
    """
    given = {"model": model, "board": board, "run": run, "link": link}
    members: dict[str, object] = {"version": SIDECAR_VERSION}
    members |= {key: value for key, value in given.items() if value}
    members |= {"attributes": dict(attributes)} if attributes else {}
    members |= {"clock_zero_unix_ns": clock_zero_unix_ns} if clock_zero_unix_ns else {}
    context: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(context)
    path = Path(os.path.abspath(capture) + SIDECAR_SUFFIX)  # noqa: PTH100 (links stay as they are)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path.parent), replacing(path) as file:
        earlier = _calls_in(path)
        if earlier and not clock_zero_unix_ns and _has_ended(Path(capture), earlier[-1]):
            earlier = []
        if not earlier:
            members |= context  # a capture with one call is all its own, whatever its clock says
        if earlier or context:
            call = {"thread": threading.get_native_id(), "start_unix_ns": time.time_ns(), **context}
            members["calls"] = [*earlier, call][-MAX_CALLS:]
        members["start_time"] = datetime.now(UTC)
        file.write(orjson.dumps(members, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    return path


def _calls_in(path: Path) -> list[Any]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if path.is_file() and isinstance(calls := orjson.loads(path.read_bytes())["calls"], list):
            return calls
    return []


def _has_ended(capture: Path, last_call: Any) -> bool:
    """Return whether the capture is a complete JSON array, written after the sidecar's last call.

    Such a file cannot grow, so the next call must belong to a new capture that will replace it.
    """
    with suppress(OSError, KeyError, TypeError):
        if capture.is_file() and capture.stat().st_mtime_ns > last_call["start_unix_ns"]:
            with capture.open("rb") as file:
                start = file.read(8)
                file.seek(-8, os.SEEK_END)
                return bool(re.fullmatch(rb"\[\s*\{.*\}\s*\]\s*", start + file.read(), re.DOTALL))
    return False


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    """Lock a directory during a `with` block, so that only one writer updates a sidecar in it.

    Where the system has no `flock`, nothing is locked.
    """
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may share it
        yield
