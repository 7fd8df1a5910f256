"""Decide which source of a setting wins. From the strongest to the weakest, they are:

1. flags
2. a capture's sidecar
3. its path, by a template
4. the environment (`endpoints.endpoint_from` reads the OTLP variables)
5. the `[[watch]]` table of its root
6. the top of the configuration file
7. the defaults of `Settings` and `WatchPlan`

Sources are mappings under the file's key names. Each flag is named after the key that it overrides.
"""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nputrace._config.path_templates import compiled, values_in
from nputrace._config.settings import ConfigError, Settings, as_text, resource_from_environment
from nputrace._model.attributes import HOST_NAME

if TYPE_CHECKING:
    from nputrace._config.endpoints import Endpoint
    from nputrace._config.listen import Listening
    from nputrace._config.roots import Root

Keys = Mapping[str, Any]

#: For the unit in a key's name: the unit in its field's name, and the factor between them.
_UNITS = {"seconds": ("s", 1), "days": ("s", 86_400), "mib": ("bytes", 2**20), "mb": ("bytes", 1e6)}


def read_file(path: Path | None) -> Keys:
    if not path:
        return {}
    from nputrace._config.schema import load

    return load(path)


def given(flags: Keys) -> dict[str, Any]:
    """Return the flags that the user typed. A flag with the value 0 counts as typed."""
    return {key: flag for key, flag in flags.items() if flag or type(flag) in (int, float)}


def fields_of(target: Any, keys: Keys) -> dict[str, Any]:
    """Pick the keys that are fields of a dataclass, and convert units: `x_mib` fills `x_bytes`."""
    values = {}
    for key, value in keys.items():
        stem, _, unit = key.rpartition("_")
        if unit in _UNITS:
            unit, factor = _UNITS[unit]
            key = f"{stem}_{unit}"
            value = round(value * factor) if unit == "bytes" else float(value * factor)
        values[key] = as_text(value) if isinstance(value, str) else value
    return {field.name: values[field.name] for field in fields(target) if field.name in values}


def settings_from(flags: Keys, file: Keys) -> Settings:
    keys, environment = {**file, **given(flags)}, dict(resource_from_environment())
    if HOST_NAME in environment and not flags.get("board"):
        keys.pop("board", None)
    keys["resource"] = tuple((keys.get("resource", {}) | environment).items())
    for template in keys.get("path_templates", ()):
        compiled(template)
    return Settings(**fields_of(Settings, keys), pinned=frozenset(given(flags)))


def with_path(settings: Settings, relative: str, is_directory: bool) -> Settings:
    """Add the board, model and run that a path template takes from a capture's path."""
    values = values_in(relative, is_directory, settings.path_templates)
    return for_capture(settings, {name: as_text(value) for name, value in values.items()})


def boards_of(files: Mapping[str, int], settings: Settings) -> dict[str, int]:
    """Return the date of each board's newest file, for the boards that a path template finds.

    `files` maps paths, relative to the watched directory, to their dates.
    """
    boards = {}
    for relative in sorted(files, key=files.__getitem__):
        if (board := with_path(settings, relative, False).board) and board != settings.board:
            boards[board] = files[relative]
    return boards


def for_capture(settings: Settings, values: Keys) -> Settings:
    """Add the settings that a capture's path or sidecar gives, except those that a flag set."""
    changes = {k: value for k, value in values.items() if k not in settings.pinned and value != ""}
    if "resource" in changes:
        changes["resource"] = tuple((dict(settings.resource) | dict(changes["resource"])).items())
    return replace(settings, **changes) if changes else settings


def state_directory(flag: Path | None, file: Keys) -> Path:
    import platformdirs

    return Path(flag or file.get("state") or platformdirs.user_state_path("nputrace")).resolve()


def roots_from(flags: Keys, file: Keys, own: frozenset[str]) -> list["Root"]:
    from nputrace._config.roots import Root

    tables = {table["path"].resolve(): table for table in file.get("watch", ())}
    roots = []
    for path in dict.fromkeys(flags["directories"] or tables or [Path.cwd().resolve()]):
        table = tables.get(path, {})
        keys = {**file, **table, "resource": file.get("resource", {}) | table.get("resource", {})}
        include, exclude = (flags[key] or keys.get(key, ()) for key in ("include", "exclude"))
        settings = replace(settings_from(flags, keys), watched_tree=path)
        roots.append(Root(path, settings, include, exclude, own))
    return roots


def endpoints_from(
    urls: tuple[str, ...], file: Keys, max_traces_per_s: float | None = None
) -> dict[str, "Endpoint"]:
    """Return the OTLP destinations by name. The first `--otlp` overrides the `[otlp]` table."""
    from nputrace._config.endpoints import endpoint_from

    first, *more = dict.fromkeys(urls) or [None]
    paced = partial(endpoint_from, max_traces_per_s=max_traces_per_s)
    endpoints = {"otlp": paced(first, table=file.get("otlp", {}))}
    for endpoint in (paced(url, is_first=False) for url in more):
        if endpoints.setdefault(f"otlp:{endpoint}", endpoint) != endpoint:
            remedy = "give each a [destinations.NAME] table in --config"
            raise ConfigError(f"--otlp has {endpoint} with two logins or queries; {remedy}")
    if "otlp" in file and not endpoints["otlp"]:
        raise ConfigError("otlp.endpoint is missing")
    for name, table in file.get("destinations", {}).items():
        # The environment's credentials are for its own endpoint, and must not reach these.
        try:
            endpoints[f"otlp:{name}"] = endpoint = paced(None, {}, table)
        except ConfigError as error:
            raise ConfigError(f"destinations.{name}: {error}") from None
        if not endpoint:
            raise ConfigError(f"destinations.{name}.endpoint is missing")
    return {name: endpoint for name, endpoint in endpoints.items() if endpoint}


def listening_for(flags: Keys, file: Keys) -> "Listening | None":
    from nputrace._config.listen import Listening, listening_from

    names = {"address", *(field.name for field in fields(Listening))}
    table = file.get("listen", {}) | {k: flags[k] for k in names if flags.get(k) is not None}
    if table and "address" not in table:
        raise ConfigError("nothing is served without an address: give --listen, or listen.address")
    return listening_from(**table) if table else None


def metrics_endpoint(flags: Keys, file: Keys) -> "Endpoint | None":
    """Return the endpoint to push metrics to, or None if the user has not asked for that.

    They are not pushed by default, since Jaeger and Tempo take only traces.
    """
    from nputrace._config.endpoints import endpoint_from

    exporters = os.environ.get("OTEL_METRICS_EXPORTER", "").lower().replace(",", " ").split()
    own_variable = os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "").strip()
    push, table = flags.get("metrics"), file.get("metrics", {})
    if not (push or ("otlp" in exporters if exporters else own_variable or "metrics" in file)):
        return None
    if "endpoint" in table and not own_variable:
        # Another receiver: the credentials for spans must not reach it.
        return endpoint_from(None, {}, table, "metrics")
    url = None if own_variable else next(iter(flags.get("otlp", ())), None)
    table = table if own_variable else file.get("otlp", {}) | table
    endpoint = endpoint_from(url, os.environ, table, "metrics")
    if not endpoint and (push or "metrics" in file):
        raise ConfigError("metrics have nowhere to go; give --otlp, or metrics.endpoint")
    return endpoint


def metrics_interval_ms(file: Keys) -> float | None:
    """Return the file's interval between pushes of metrics, or None to let the SDK choose.

    The SDK reads OTEL_METRIC_EXPORT_INTERVAL, which wins over the file.
    """
    interval_ms = file.get("metrics", {}).get("interval_seconds", 0) * 1000
    return None if os.environ.get("OTEL_METRIC_EXPORT_INTERVAL") else interval_ms or None
