"""The settings that shape a capture's spans."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nputrace._model.records import Pairs
from nputrace._model.traces import MAX_TRACE_BYTES, Caller, ModelCall

#: The lowest and the highest clock frequency that is accepted.
CLOCKS_MHZ = (0.001, 1_000_000)
#: The same for a chip's billions of multiply-accumulates, or of bytes, in a second.
PEAKS = (0.000001, 1_000_000_000)


class ConfigError(Exception):
    """Raised for a wrong setting. Its message never repeats a secret."""


@dataclass(frozen=True, slots=True)
class Settings:
    """Everything besides the capture itself that decides which spans it gives."""

    format: str | None = None
    model: str | None = None
    board: str | None = None
    clock_mhz: float | None = None
    full_hierarchy: bool = False
    resource: Pairs = ()
    host_calls: bool = False
    layer_names: bool = False
    split_on: str | None = None
    run: str | None = None
    #: Further attributes of every root.
    attributes: Pairs = ()
    path_templates: tuple[str, ...] = ()
    #: The members that flags set. Neither a capture's path nor its sidecar replaces them.
    pinned: frozenset[str] = frozenset()
    caller: Caller | None = None
    #: In the order of their starts. `caller` is for the inferences that none of them contains.
    calls: tuple[ModelCall, ...] = ()
    #: Whether inferences link to the caller, in place of becoming its children.
    link: bool = False
    #: When the first inference began, if the capture has no wall-clock time.
    start_unix_ns: int | None = None
    #: The Unix time at which the capture's own clock read zero.
    clock_zero_unix_ns: int | None = None
    rebase: bool = False
    #: Whether roots get their findings as events.
    events: bool = True
    detail_every: int | None = None
    detail_slower_than_ms: float | None = None
    max_trace_bytes: int = MAX_TRACE_BYTES
    #: The model file that was profiled, and the most that the chip can compute and move.
    graph: Path | None = None
    peak_gmacs: float | None = None
    peak_gbps: float | None = None
    #: In the daemon, the directory outside which a sidecar may name no model file.
    watched_tree: Path | None = None


def resource_from_environment() -> Pairs:
    """Return the resource attributes that OTEL_RESOURCE_ATTRIBUTES and OTEL_SERVICE_NAME set."""
    if not any(name in os.environ for name in ("OTEL_RESOURCE_ATTRIBUTES", "OTEL_SERVICE_NAME")):
        return ()
    from opentelemetry.sdk.resources import OTELResourceDetector

    found = OTELResourceDetector().detect().attributes
    return tuple((as_text(key), as_text(str(value))) for key, value in found.items())


def as_text(name: str) -> str:
    """Replace the bytes of a path or an argument that are not UTF-8, so that it can be encoded."""
    return os.fsencode(name).decode(errors="replace")


@contextmanager
def checking_path(path: Path, flag: str) -> Iterator[None]:
    """Turn an error in using a configured path into a `ConfigError` that names its flag.

    A full or failing disk is raised as it is, so that systemd restarts the daemon.
    """
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EHOSTDOWN):
            raise
        raise ConfigError(f"cannot use {path}: {error.strerror}; choose another {flag}") from error
