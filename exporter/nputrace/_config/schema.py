"""Read and validate the TOML file. docs/reference/configuration.md lists its keys."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nputrace._config.endpoints import PROTOCOLS
from nputrace._config.settings import CLOCKS_MHZ, ConfigError


@dataclass(frozen=True, slots=True)
class _Number:
    least: float
    most: float
    whole: bool = False


@dataclass(frozen=True, slots=True)
class _Named:
    """A table whose keys the user chooses."""

    each: object


# A rule is a type, a number's range, a tuple of choices, a list of one rule, or a table of rules.
_SPANS = {
    "format": str,
    "model": str,
    "board": str,
    "clock_mhz": _Number(*CLOCKS_MHZ),
    "full_hierarchy": bool,
    "host_calls": bool,
    "split_on": str,
    "resource": _Named(str),
    "run": str,
    "path_templates": [str],
    "link": bool,
    "rebase": bool,
    "detail_every": _Number(1, 10**9, whole=True),
    "detail_slower_than_ms": _Number(0, 10**9),
    "max_trace_mb": _Number(0.1, 10**6),
}
_PATTERNS = {"include": [str], "exclude": [str]}
_OTLP = {
    "endpoint": str,
    "protocol": PROTOCOLS,
    "headers": _Named(str),
    "timeout_seconds": _Number(0.001, 86_400),
    "compression": ("gzip", "none"),
    "insecure": bool,
    "certificate": Path,
    "client_certificate": Path,
    "client_key": Path,
    "proxy": str,
}
_FILE = {
    **_SPANS,
    **_PATTERNS,
    "state": Path,
    "settle_seconds": _Number(0, 86_400),
    "unfinished_after_seconds": _Number(0, 10**9),
    "forget_after_days": _Number(0, 36_500),
    "max_queue_mib": _Number(0.001, 10**9),
    "workers": _Number(1, 256, whole=True),
    "watch": [{"path": Path, **_PATTERNS, **_SPANS}],
    "chrome": {"directory": Path, "max_mib": _Number(0.001, 10**9)},
    "otlp": _OTLP,
    "destinations": _Named(_OTLP),
    "metrics": {**_OTLP, "interval_seconds": _Number(0.1, 86_400)},
    "listen": {"address": str, "allowed_hosts": [str], "trace_url": str, "perfetto_url": str},
    "log_format": ("text", "json"),
}
_REQUIRED = {"watch": "path", "chrome": "directory", "destinations": "endpoint"}
_KINDS: dict[object, str] = {str: "text in quotes", Path: "a path in quotes", bool: "true or false"}


def load(path: Path) -> dict[str, Any]:
    """Paths in the result are absolute. Relative ones count from the file's directory."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        checked: dict[str, Any] = _checked(document, _FILE, (), path.absolute().parent)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it in that encoding") from None
    except (tomllib.TOMLDecodeError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None
    return checked


def _checked(value: Any, rule: Any, keys: tuple[str, ...], base: Path) -> Any:
    def require(holds: object, wanted: str) -> None:
        if not holds:
            name = ".".join(keys[: keys.index("headers") + 1] if "headers" in keys else keys)
            raise ConfigError(f"{name} must be {wanted}")

    match rule:
        case dict():
            require(isinstance(value, dict), f"a table, with keys such as {next(iter(rule))}")
            _check_keys(value, rule, keys)
            return {k: _checked(inner, rule[k], (*keys, k), base) for k, inner in value.items()}
        case _Named(each):
            require(isinstance(value, dict), "a table")
            return {k: _checked(inner, each, (*keys, k), base) for k, inner in value.items()}
        case list([each]):
            form = f"given as [[{keys[-1]}]] tables" if isinstance(each, dict) else "a list"
            require(isinstance(value, list), form)
            return [_checked(item, each, keys, base) for item in value]
        case _Number(least, most, whole):
            right = type(value) in ((int,) if whole else (int, float)) and least <= value <= most
            require(right, f"a {'whole ' if whole else ''}number from {least:,} to {most:,}")
        case tuple():
            require(value in rule, " or ".join(f'"{choice}"' for choice in rule))
        case _:
            right = isinstance(value, bool) if rule is bool else isinstance(value, str)
            require(right and "\0" not in str(value), _KINDS[rule])
    return base / Path(value).expanduser() if rule is Path else value


def _check_keys(table: Mapping[str, Any], rule: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    prefix = "".join(f"{key}." for key in keys)
    for key in sorted(table.keys() - rule.keys()):
        if keys and key in _FILE:
            raise ConfigError(f"unknown key {prefix}{key}; {key} belongs above the first table")
        words = {name.partition("_")[0]: name for name in rule} | {name: name for name in rule}
        nearest = words[difflib.get_close_matches(key.lower(), words, n=1, cutoff=0)[0]]
        raise ConfigError(f"unknown key {prefix}{key}; the nearest valid one is {prefix}{nearest}")
    if keys and (needed := _REQUIRED.get(keys[0])) and needed not in table:
        raise ConfigError(f"{prefix}{needed} is missing")
