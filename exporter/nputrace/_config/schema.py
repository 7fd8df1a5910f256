"""The typed schema of the configuration file and of sidecars, validated by msgspec.

Import this only when there is a file to check, since msgspec costs start-up time. A new key needs a
line here and a field of `Settings` or `Plan`: `precedence.fields_of` connects the two by name.
docs/reference/configuration.md lists the keys.
"""

import difflib
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    Required,
    TypedDict,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec import Meta

from nputrace._config.settings import CLOCKS_MHZ, ConfigError
from nputrace._config.trace_context import TRACEPARENT_FORM


def _range(least: float, most: float, noun: str = "number") -> Meta:
    return Meta(ge=least, le=most, description=f"a {noun} from {least:,} to {most:,}")


# A description completes the message "KEY must be ...".
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$", description="text in quotes")]
Texts = Annotated[tuple[Text, ...], Meta(description="a list of texts in quotes")]
TextTable = Annotated[dict[str, Text], Meta(description="text in quotes, in a table")]
Flag = Annotated[bool, Meta(description="true or false")]
File = Annotated[Path, Meta(description="a path in quotes")]
Mebibytes = Annotated[float, _range(0.001, 10**9)]
Megahertz = Annotated[float, _range(*CLOCKS_MHZ)]


class CaptureKeys(TypedDict, total=False):
    """Valid at the top of the file, and in a `[[watch]]` table."""

    format: Text
    model: Text
    board: Text
    run: Text
    clock_mhz: Megahertz
    full_hierarchy: Flag
    host_calls: Flag
    layer_names: Flag
    split_on: Text
    resource: TextTable
    path_templates: Texts
    link: Flag
    rebase: Flag
    detail_every: Annotated[int, _range(1, 10**9, "whole number")]
    detail_slower_than_ms: Annotated[float, _range(0, 10**9)]
    max_trace_mb: Annotated[float, _range(0.1, 10**6)]
    include: Texts
    exclude: Texts


class WatchTable(CaptureKeys):
    path: File


class ChromeTable(TypedDict, total=False):
    directory: Required[File]
    to: Literal["chrome", "perfetto"]
    max_mib: Mebibytes


class OtlpTable(TypedDict, total=False):
    endpoint: Text
    protocol: Literal["http/protobuf", "http/json", "grpc"]
    headers: TextTable
    timeout_seconds: Annotated[float, _range(0, 86_400)]
    compression: Literal["gzip", "none"]
    insecure: Flag
    certificate: File
    client_certificate: File
    client_key: File
    proxy: Text


class MetricsTable(OtlpTable, total=False):
    interval_seconds: Annotated[float, _range(0.1, 86_400)]
    temporality_preference: Literal["cumulative", "delta", "lowmemory"]


class ListenTable(TypedDict, total=False):
    address: Text
    allowed_hosts: Texts
    trace_url: Text
    perfetto_url: Text


class ConfigFile(CaptureKeys, total=False):
    state: File
    settle_seconds: Annotated[float, _range(0, 86_400)]
    unfinished_after_seconds: Annotated[float, _range(0, 10**9)]
    forget_after_days: Annotated[float, _range(0, 36_500)]
    keep_history_days: Annotated[float, _range(1, 36_500)]
    max_queue_mib: Mebibytes
    workers: Annotated[int, _range(1, 256, "whole number")]
    worker_memory_mib: Annotated[float, _range(64, 10**9)]
    log_format: Literal["text", "json"]
    watch: list[WatchTable]
    chrome: ChromeTable
    otlp: OtlpTable
    destinations: dict[str, OtlpTable]
    metrics: MetricsTable
    listen: ListenTable


_Name = Annotated[str | int, Meta(description="text")]
_Object = Annotated[dict[str, Any], Meta(description="an object")]


class Sidecar(TypedDict, total=False):
    version: Annotated[str | int, Meta(description="1")]
    traceparent: Annotated[str, Meta(description=f"like {TRACEPARENT_FORM}")]
    tracestate: Annotated[str, Meta(description="like vendor=value,other=value")]
    link: Flag
    start_time: Annotated[
        str, Meta(description="a time after 2001 with its zone, like 2026-09-21T14:13:02.5Z")
    ]
    clock_mhz: Megahertz
    board: _Name
    model: _Name
    run: _Name
    resource: _Object
    attributes: _Object


@cache
def key_types(table: Any) -> dict[str, Any]:
    hints = get_type_hints(table, include_extras=True).items()
    return {key: get_args(hint)[0] if get_origin(hint) is Required else hint for key, hint in hints}


def describe(hint: Any) -> str:
    """What a value of this type must be."""
    if get_origin(hint) is Literal:
        return " or ".join(f'"{choice}"' for choice in get_args(hint))
    return str(get_args(hint)[1].description)


def nearest_key(key: str, valid: Iterable[str]) -> str:
    """A key's first word also counts, so that `setle` finds `settle_seconds`."""
    words = {name.partition("_")[0]: name for name in valid} | {name: name for name in valid}
    return words[difflib.get_close_matches(key.lower(), words, n=1, cutoff=0)[0]]


def load(path: Path) -> dict[str, Any]:
    """Read a `ConfigFile`. Its paths become absolute, counting from the file's directory."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return dict(_validate(document, ConfigFile, "", path.absolute().parent))
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it in that encoding") from None
    except (tomllib.TOMLDecodeError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None


def _validate(value: Any, hint: Any, name: str, base: Path) -> Any:
    """Hand msgspec one key at a time, so that a message can name the key and what it takes."""
    origin, prefix = get_origin(hint), name and f"{name}."
    if origin in (Annotated, Literal):
        try:
            converted = msgspec.convert(value, Text if hint is File else hint)
            return base / Path(converted).expanduser() if hint is File else converted
        except msgspec.ValidationError:
            raise ConfigError(f"{name} must be {describe(hint)}") from None
        except RuntimeError:  # from `expanduser`
            raise ConfigError(
                f"{name} begins with ~, but that user has no home directory"
            ) from None
    if not isinstance(value, origin or dict):
        form = f"given as [[{name}]] tables" if origin is list else f"a table, such as [{name}]"
        raise ConfigError(f"{name} must be {form}")
    if origin is list:
        return [_validate(item, get_args(hint)[0], name, base) for item in value]
    types = dict.fromkeys(value, get_args(hint)[1]) if origin else key_types(hint)
    for key in sorted(value.keys() - types.keys()):
        if name and key in key_types(ConfigFile):
            raise ConfigError(f"unknown key {prefix}{key}; {key} belongs above the first table")
        nearest = prefix + nearest_key(key, types)
        raise ConfigError(f"unknown key {prefix}{key}; the nearest valid one is {nearest}")
    for key in getattr(hint, "__required_keys__", set()) - value.keys():
        raise ConfigError(f"{prefix}{key} is missing")
    return {key: _validate(item, types[key], prefix + key, base) for key, item in value.items()}
