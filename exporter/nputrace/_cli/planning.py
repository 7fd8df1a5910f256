"""From the flags of `watch`, the environment and the TOML file to the daemon's plan."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from nputrace._cli.options import settings_from
from nputrace._config import ConfigError
from nputrace._config.endpoints import endpoint_from
from nputrace._config.roots import Root
from nputrace._daemon.plan import Plan
from nputrace._export.chrome.directory import ChromeDirectory
from nputrace._export.delivery import Destination
from nputrace._state.database import own_paths

_MIB = 1 << 20
_DEFAULT_DIRECTORY_MIB = 1024


@dataclass(frozen=True, slots=True)
class Flags:
    directories: tuple[Path, ...]
    chrome: Path | None
    otlp: tuple[str, ...]
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    #: Those that replace one key of the file each, by that key.
    numbers: dict[str, float | None]
    spans: dict[str, Any]


def plan_from(flags: Flags, file: Mapping[str, Any], state: Path) -> Plan:
    destinations = _collectors(flags.otlp, file)
    own = own_paths(state)
    if chrome := _chrome(flags.chrome, file.get("chrome", {}), needed=not destinations):
        destinations.insert(0, chrome)
        own.add(str(chrome))
    given = {**file, **{key: value for key, value in flags.numbers.items() if value is not None}}
    limits: dict[str, Any] = {
        field: convert(given[key])
        for key, field, convert in (
            ("settle_seconds", "settle_s", float),
            ("unfinished_after_seconds", "unfinished_after_s", float),
            ("forget_after_days", "forget_after_s", lambda days: days * 86_400.0),
            ("max_queue_mib", "max_queue_bytes", lambda mib: int(mib * _MIB)),
        )
        if key in given
    }
    workers = int(given.get("workers", min(os.cpu_count() or 1, 4)))
    return Plan(_roots(flags, file, frozenset(own)), destinations, workers=workers, **limits)


def _roots(flags: Flags, file: Mapping[str, Any], own: frozenset[str]) -> list[Root]:
    tables = {table["path"].resolve(): table for table in file.get("watch", ())}
    roots = []
    for path in dict.fromkeys(flags.directories or tables or [Path.cwd().resolve()]):
        table = tables.get(path, {})
        keys = {**file, **table, "resource": file.get("resource", {}) | table.get("resource", {})}
        include = flags.include or tuple(keys.get("include", ()))
        exclude = flags.exclude or tuple(keys.get("exclude", ()))
        roots.append(Root(path, settings_from(keys, **flags.spans), include, exclude, own))
    return roots


def _collectors(urls: tuple[str, ...], file: Mapping[str, Any]) -> list[Destination]:
    first, *more = dict.fromkeys(urls) or [None]
    endpoints = {"otlp": endpoint_from(first, table=file.get("otlp"))}
    for endpoint in filter(None, (endpoint_from(url) for url in more)):
        endpoints[f"otlp:{endpoint}"] = endpoint
    # The environment's credentials are for its own endpoint, and must not reach these.
    for name, table in file.get("destinations", {}).items():
        endpoints[f"otlp:{name}"] = endpoint_from(None, {}, table)
    if "otlp" in file and not endpoints["otlp"]:
        raise ConfigError("otlp.endpoint is missing")
    if not any(endpoints.values()):
        return []
    from nputrace._export.otlp.destination import Otlp

    return [Otlp(endpoint, name) for name, endpoint in endpoints.items() if endpoint]


def _chrome(flag: Path | None, table: Mapping[str, Any], needed: bool) -> ChromeDirectory | None:
    directory, max_mib = flag or table.get("directory"), table.get("max_mib")
    if not directory:
        if not needed:
            return None
        directory = platformdirs.user_data_path("nputrace") / "traces"
        max_mib = _DEFAULT_DIRECTORY_MIB
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"cannot make {directory}: {error.strerror}"
        raise ConfigError(f"{cause}; choose another --chrome") from error
    return ChromeDirectory(directory.resolve(), max_mib and int(max_mib * _MIB))
