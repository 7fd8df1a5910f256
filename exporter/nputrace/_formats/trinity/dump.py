"""Parse the JSON dump that deploy/trinity/nputrace_trinity.h writes.

    {"format": "trinity-npu-profile", "version": 1, "level": "visa", "total_system_cycles": 1500,
     "layers": [{"name": "CONV_I8", "running_cycles": 1000, "opcode": 20, "dram_read_bytes": 64}]}

Text around a dump is ignored, and so are negative counters, which mean "unavailable". It is a
stored format: every version that was released must stay readable.
"""

import re
from collections.abc import Iterator
from typing import Any

from nputrace._config import Settings
from nputrace._formats.trinity import DUMP_MARKER
from nputrace._formats.trinity.profile import Profile, ProfileEntry
from nputrace._formats.trinity.records import RecordBuilder
from nputrace._input.json_stream import JsonText
from nputrace._input.source import Source
from nputrace._input.values import flattened, integer, typed
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record, Value

_VERSION = 1
# An object with one of the dump's own keys before any nested value, whatever the keys' order.
_OPENING = re.compile(r'(?=\{[^][{}]{0,2000}?"(?:format"\s*:\s*"trinity-|layers"\s*:))')
_SEE_THE_PAGE = "docs/formats/trinity.md lists its members"


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    builder = RecordBuilder(source, settings, diagnostics)
    for profile in _profiles(source, diagnostics):
        yield from builder.records(profile)


def _profiles(source: Source, diagnostics: Diagnostics) -> Iterator[Profile]:
    text = JsonText(source)
    while text.seek(_OPENING):
        line = text.line
        try:
            document = text.value()
            if document.get("format") == DUMP_MARKER:
                yield _profile(document, line, diagnostics)
        except CaptureError as error:
            if error.code is Code.LIMIT:
                raise
            diagnostics.warn(error.code, error.cause, error.remedy, error.line)
        except (KeyError, ValueError) as error:
            what = f"{error} is missing" if isinstance(error, KeyError) else error
            cause = f"the dump is not laid out as it should be: {what}"
            diagnostics.warn(Code.DAMAGED, cause, _SEE_THE_PAGE, line)


def _profile(members: dict[str, Any], line: int, diagnostics: Diagnostics) -> Profile:
    del members["format"]
    if (version := integer(members.pop("version"))) != _VERSION:
        cause = f"the dump is of version {version}, and this nputrace reads version {_VERSION}"
        raise CaptureError(Code.UNSUPPORTED, cause, "upgrade nputrace", line)
    if (level := str(members["level"]).strip().lower()) not in ("visa", "layer"):
        raise ValueError('"level" is neither "visa" nor "layer"')
    if not isinstance(layers := members.pop("layers"), list):
        raise ValueError('"layers" is not a list')
    profile = Profile(
        line,
        by_node=level == "layer",
        total_cycles=_counter(members, "total_system_cycles"),
        model=str(members.pop("model", None) or "") or None,
        start_unix_ns=_counter(members, "start_unix_ns"),
        npu_mhz=_clock(members, "npu_mhz"),
        dsp_mhz=_clock(members, "dsp_mhz"),
    )
    if (request := _counter(members, "req_id")) is not None:
        profile.attributes[attr.INFERENCE_ID] = str(request)
    profile.attributes |= _rest(members)
    for number, layer in enumerate(layers):
        try:
            profile.rows.append(_row(layer))
        except ValueError as error:
            cause = f"layer {number} has no usable time ({error}), and is shown as 0 cycles"
            diagnostics.warn(Code.DAMAGED, cause, "write the dump again", line)
            # It keeps its place, which is what ties later instructions to their nodes.
            profile.rows.append(ProfileEntry("unreadable", 0))
    return profile


def _row(members: object) -> ProfileEntry:
    if not isinstance(members, dict) or (cycles := _counter(members, "running_cycles")) is None:
        raise ValueError("running_cycles is missing or negative")
    row = ProfileEntry(str(members.pop("name", "")), cycles)
    row.opcode, row.start_cycles = _counter(members, "opcode"), _counter(members, "start_cycles")
    row.attributes = _rest(members)
    return row


def _rest(members: dict[str, Any]) -> dict[str, Value]:
    """Return the remaining members as attributes, without the negative (unavailable) counters.

    A `node_id` of -1 is kept, since it means `Unclassified`.
    """
    for name in [name for name in members if name.endswith("_bytes")]:
        members[name] = _counter(members, name)
    return {
        name: value
        for name, value in flattened("npu.trinity", members)
        if not (isinstance(value, (int, float)) and value < 0) or name.endswith(".node_id")
    }


def _counter(members: dict[str, Any], name: str) -> int | None:
    if (value := members.pop(name, None)) is None:
        return None
    try:
        return count if (count := integer(value)) >= 0 else None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def _clock(members: dict[str, Any], name: str) -> float | None:
    mhz = typed(str(members.pop(name, None) or 0))
    if not isinstance(mhz, int | float) or not (mhz <= 0 or 0.001 <= mhz <= 1_000_000):
        raise ValueError(f"{name} is not a number of MHz")
    return float(mhz) if mhz > 0 else None
