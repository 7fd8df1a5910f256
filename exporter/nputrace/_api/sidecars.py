"""Write a sidecar from inside an application."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import orjson
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from nputrace._export.files import replacing
from nputrace._model.records import SIDECAR_SUFFIX, SIDECAR_VERSION


def write_sidecar(
    capture: str | os.PathLike[str],
    *,
    model: str | None = None,
    board: str | None = None,
    run: str | None = None,
    link: bool = False,
    attributes: Mapping[str, AttributeValue] | None = None,
) -> Path:
    """Make the inferences that the profiler will write to `capture` children of the current span.

    Call it just before the model runs: a capture without wall-clock times is taken to begin now.
    With `link`, each inference has a trace of its own, which links to that span. Returns the
    sidecar's path.
    """
    given = {"model": model, "board": board, "run": run, "link": link}
    members: dict[str, object] = {"version": SIDECAR_VERSION}
    TraceContextTextMapPropagator().inject(members)
    members |= {key: value for key, value in given.items() if value}
    members |= {"attributes": dict(attributes)} if attributes else {}
    path = Path(os.path.abspath(capture) + SIDECAR_SUFFIX)  # noqa: PTH100 (links stay as they are)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        members["start_time"] = datetime.now(UTC)
        file.write(orjson.dumps(members, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    return path
