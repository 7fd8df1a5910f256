"""The daemon's resolved configuration: its roots, destinations and limits."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from nputrace._config import ConfigError, precedence
from nputrace._config.precedence import Keys
from nputrace._config.roots import Root
from nputrace._config.settings import checking_path
from nputrace._export.delivery import Destination
from nputrace._export.directory import TraceDirectory
from nputrace._formats.registry import FORMATS
from nputrace._model.identity import digest
from nputrace._state.database import own_paths
from nputrace._version import __version__

#: A capture with no end marker is complete once it is unchanged for this many settle times.
PATIENCE = 5


@dataclass(frozen=True, slots=True)
class WatchPlan:
    roots: list[Root]
    destinations: list[Destination]
    settle_s: float = 2.0
    #: How long an inference waits for its end marker.
    unfinished_after_s: float = 3600.0
    #: How long a file that is gone is remembered.
    forget_after_s: float = 30 * 86_400.0
    #: How long a run stays in the history.
    keep_history_s: float = 400 * 86_400.0
    #: The limit for each destination's queue.
    max_queue_bytes: int = 1 << 30
    workers: int = min(os.cpu_count() or 1, 4)
    #: The limit for each worker's memory.
    worker_memory_bytes: int | None = None

    @property
    def patience_s(self) -> float:
        return PATIENCE * self.settle_s

    def readers_digest(self) -> str:
        """Return a digest of all that decides whether a file is recognised, apart from the file."""
        # A set's text differs from one process to the next.
        settings = sorted({repr(replace(root.settings, pinned=frozenset())) for root in self.roots})
        formats = [
            (one.name, one.version, one.fault, sorted(one.markers)) for one in FORMATS.values()
        ]
        return digest(__version__, formats, settings)


def build_plan(flags: Keys, file: Keys, state: Path) -> WatchPlan:
    destinations: list[Destination] = []
    endpoints = precedence.endpoints_from(flags["otlp"], file, flags["max_traces_per_s"])
    for name, endpoint in endpoints.items():
        from nputrace._export.otlp.destination import Otlp

        destinations.append(Otlp(endpoint, name))
    own = own_paths(state)
    table = file.get("chrome", {}) | precedence.given({"directory": flags["chrome"]})
    if not (table or destinations):
        table = {"directory": platformdirs.user_data_path("nputrace") / "traces", "private": True}
    if flags["to"] and not table:
        raise ConfigError("--to is the format of a trace directory; name one with --chrome")
    if table:
        destinations.insert(0, _trace_directory(**table | precedence.given({"to": flags["to"]})))
        own.add(str(destinations[0]))
    roots = precedence.roots_from(flags, file, frozenset(own))
    keys = {**file, **precedence.given(flags), "roots": roots, "destinations": destinations}
    return WatchPlan(**precedence.fields_of(WatchPlan, keys))


def _trace_directory(
    directory: Path, max_mib: float | None = None, to: str = "chrome", private: bool = False
) -> TraceDirectory:
    max_bytes = int(max_mib * 2**20) if max_mib else None
    traces = TraceDirectory(directory.resolve(), max_bytes, format=to, private=private)
    with suppress(OSError), checking_path(directory, "--chrome"):  # a full disk is an outage
        traces.create()
    return traces
