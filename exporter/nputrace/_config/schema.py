"""The schema of the configuration file, validated by voluptuous.

Import this only when there is a file to check, since that costs start-up time. A new key needs a
line here and a field of `Settings` or `WatchPlan`: `precedence.fields_of` connects the two by name.
docs/reference/configuration.md lists the keys.
"""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from voluptuous import (
    All,
    Coerce,
    In,
    Invalid,
    Match,
    MultipleInvalid,
    Range,
    Required,
    RequiredFieldInvalid,
    Schema,
)

from nputrace._config.settings import CLOCKS_MHZ, PEAKS, ConfigError

# A rule's `msg` completes the message "KEY must be ...".


def exactly(*types: type) -> Any:
    """Return a rule that accepts only these very types, so that `true` is not a number."""
    return lambda value: In(types)(type(value)) and value


def number(least: float, most: float) -> All:
    rules = exactly(int, float), Range(least, most), Coerce(float)
    return All(*rules, msg=f"a number from {least:,} to {most:,}")


def _whole(least: int, most: int) -> All:
    return All(exactly(int), Range(least, most), msg=f"a whole number from {least:,} to {most:,}")


def _choice(*choices: str) -> In:
    return In(choices, msg=" or ".join(f'"{choice}"' for choice in choices))


_TEXT = All(str, Match(r"[^\x00]*\Z"), msg="text in quotes")
_TEXTS = All([_TEXT], Coerce(tuple), msg="a list of texts in quotes")
FLAG = All(bool, msg="true or false")
_PATH = All(_TEXT, Coerce(Path), msg="a path in quotes")
_MEBIBYTES = number(0.001, 10**9)

#: Valid at the top of the file, and in a `[[watch]]` table.
_CAPTURE_KEYS = {
    **dict.fromkeys(("format", "model", "board", "run", "split_on"), _TEXT),
    **dict.fromkeys(("full_hierarchy", "host_calls", "layer_names", "link", "rebase"), FLAG),
    **dict.fromkeys(("path_templates", "include", "exclude"), _TEXTS),
    "clock_mhz": number(*CLOCKS_MHZ),
    "graph": _PATH,
    **dict.fromkeys(("peak_gmacs", "peak_gbps"), number(*PEAKS)),
    "resource": {str: _TEXT},
    "detail_every": _whole(1, 10**9),
    "detail_slower_than_ms": number(0, 10**9),
    "max_trace_mb": number(0.1, 10**6),
}
_OTLP_KEYS: dict[Any, Any] = {
    "endpoint": _TEXT,
    "protocol": _choice("http/protobuf", "http/json", "grpc"),
    # Checked whole, so that no message repeats a secret that was typed as a name.
    "headers": All({str: _TEXT}, msg="text in quotes, in a table"),
    "timeout_seconds": number(0, 86_400),
    "compression": _choice("gzip", "none"),
    "insecure": FLAG,
    **dict.fromkeys(("certificate", "client_certificate", "client_key"), _PATH),
    "proxy": _TEXT,
}
_TRACES_KEYS = {**_OTLP_KEYS, "max_traces_per_second": number(0, 10**9)}
TABLES: dict[str, dict[Any, Any]] = {
    "watch": {Required("path"): _PATH, **_CAPTURE_KEYS},
    "chrome": {
        Required("directory"): _PATH,
        "to": _choice("chrome", "perfetto"),
        "max_mib": _MEBIBYTES,
    },
    "otlp": _TRACES_KEYS,
    "destinations": {Required("endpoint"): _TEXT, **_TRACES_KEYS},
    "metrics": {
        **_OTLP_KEYS,
        "interval_seconds": number(0.1, 86_400),
        "temporality_preference": _choice("cumulative", "delta", "lowmemory"),
    },
    "listen": {
        "address": _TEXT,
        "allowed_hosts": _TEXTS,
        "trace_url": _TEXT,
        "perfetto_url": _TEXT,
    },
}
FILE_KEYS = {
    **_CAPTURE_KEYS,
    "state": _PATH,
    "settle_seconds": number(0, 86_400),
    "unfinished_after_seconds": number(0, 10**9),
    "forget_after_days": number(0, 36_500),
    "keep_history_days": number(1, 36_500),
    "max_queue_mib": _MEBIBYTES,
    "workers": _whole(1, 256),
    "worker_memory_mib": number(64, 10**9),
    "log_format": _choice("text", "json"),
    **TABLES,
    "watch": [TABLES["watch"]],
    "destinations": {str: TABLES["destinations"]},
}


def nearest_key(key: str, valid: Iterable[str]) -> str | None:
    """Return the valid key that a misspelt one is closest to, or None.

    A key's first word is compared too, so that `setle` finds `settle_seconds`.
    """
    words = {name.partition("_")[0]: name for name in valid} | {name: name for name in valid}
    return next(map(words.get, difflib.get_close_matches(key.lower(), words)), None)


def load(path: Path) -> dict[str, Any]:
    """Read the configuration file. Its paths become absolute, counting from its directory."""
    try:
        document = Schema(FILE_KEYS)(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        return dict(_with_absolute_paths(document, "", path.absolute().parent))
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it in that encoding") from None
    except MultipleInvalid as error:
        # A misspelt key is also a missing one, and the first says more.
        first = min(error.errors, key=lambda fault: isinstance(fault, RequiredFieldInvalid))
        raise ConfigError(f"{path}: {_explain(first)}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _explain(fault: Invalid) -> str:
    *tables, key = (str(part) for part in fault.path if not isinstance(part, int))
    name = ".".join([*tables, key])
    if isinstance(fault, RequiredFieldInvalid):
        return f"{name} is missing"
    if name == "watch":
        return "watch must be given as [[watch]] tables"
    if name == "destinations" or tables == ["destinations"]:
        return f"{name} must be given as [destinations.NAME] tables"
    if name in TABLES:
        return f"{name} must be a table: [{name}], with keys such as {next(iter(TABLES[name]))}"
    if name.removeprefix("watch.").partition(".")[0] == "resource":
        return f'{name} must be text in quotes, in a table such as {{ "host.arch" = "arm64" }}'
    if key in (valid := list(map(str, TABLES[tables[0]] if tables else FILE_KEYS))):
        return f"{name} must be {fault.msg}"
    return f"unknown key {name}; {_advice(key, tables, valid)}"


def _advice(key: str, tables: list[str], valid: list[str]) -> str:
    if key in FILE_KEYS:
        return f"{key} belongs above the first table"
    if not tables and (home := next((name for name in TABLES if key in TABLES[name]), None)):
        return f"{key} belongs under {'[[watch]]' if home == 'watch' else f'[{home}]'}"
    if nearest := nearest_key(key, valid):
        return f"the nearest valid one is {'.'.join([*tables, nearest])}"
    return f"the valid ones are {', '.join(sorted(valid))}"


def _with_absolute_paths(value: Any, name: str, base: Path) -> Any:
    if isinstance(value, Mapping):
        prefix = name and f"{name}."
        return {key: _with_absolute_paths(item, prefix + key, base) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_absolute_paths(item, name, base) for item in value]
    try:
        return base / value.expanduser() if isinstance(value, Path) else value
    except RuntimeError:
        raise ConfigError(f"{name} begins with ~, but that user has no home directory") from None
