"""Read the profile of an AI Hub job. Its times are whole microseconds.

    {"execution_summary": {"estimated_inference_time": 1500, "first_load_time": 400000,
                           "all_inference_times": [9000, 1600, 1500]},
     "execution_detail": [{"name": "conv1", "type": "CONV_2D", "compute_unit": "NPU",
                           "execution_time": 400, "execution_cycles": 720000}]}

`estimated_inference_time` is measured: it is the fastest inference. Each layer's time is a minimum
too. The layers belong to no one inference, and can add up to several times the latency.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from nputrace._config import Settings
from nputrace._formats.common.attribute_columns import as_columns
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.printed_stats import latency_record
from nputrace._input.json_stream import COPY_AGAIN, JsonText
from nputrace._input.source import Source
from nputrace._input.values import flattened, integer, length_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest_of_numbers
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Op,
    RawSpan,
    Record,
    RunStart,
    Tier,
    Timing,
    Value,
    shared_op,
)

_PREFIX = "npu.aihub"
#: The members may be in either order, since users save the dictionary as they like.
_OPENING = re.compile(r'(?=\{\s*(?:\w[^\n{}"]*\n\s*){0,3}"execution_(?:summary|detail)"\s*:)')
_STAGES = ("compile", "first_load", "warm_load")
_ACCELERATORS = {"NPU", "GPU"}


class _HubLayer(NamedTuple):
    name: str
    type: str
    unit: str
    duration_ns: int | None
    figures: dict[str, Value]


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    position = 0
    for line, summary, detail in _profiles(source):
        for record in _records(summary, detail, diagnostics, line):
            # The layers share the position of the last inference.
            position += attr.SEPARATE_PASS not in (record.root.attributes or ())
            record.line = line
            yield assign_key(record, position - 1)


def _profiles(source: Source) -> Iterator[tuple[int, dict[str, Any], list[Any]]]:
    """Yield each profile's line number, summary and layers. JSON that lacks either is skipped."""
    text = JsonText(source)
    while text.seek(_OPENING):
        line, profile = text.line, text.value()
        summary, detail = profile.get("execution_summary"), profile.get("execution_detail")
        if isinstance(summary, dict) and isinstance(detail, list):
            yield line, summary, detail


def _records(
    summary: dict[str, Any], detail: list[Any], diagnostics: Diagnostics, line: int
) -> Iterator[Record]:
    given = summary.get("all_inference_times")
    listed = given if isinstance(given, list) else []
    times_ns = [ns for time in listed if (ns := _time_ns(time)) is not None]
    layers = [layer for entry in detail if (layer := _layer(entry))]
    if len(times_ns) < len(listed) or len(layers) < len(detail):
        cause = "an entry lacks a member or has a wrong one, and was left out"
        diagnostics.warn(Code.DAMAGED, cause, COPY_AGAIN, line)
    fastest_ns = _time_ns(summary.get("estimated_inference_time"))
    if not (times_ns or fastest_ns):
        cause = "this profile of AI Hub has no inference time"
        diagnostics.warn(Code.NO_INFERENCE, cause, "check that the job succeeded", line)
        return

    yield from _setups(summary)
    about = _about_inferences(summary, layers)
    if times_ns:
        op = shared_op("inference", Tier.INFERENCE)
        first = {**about, attr.RUN_START: RunStart.FIRST.value}
        for number, time_ns in enumerate(times_ns):
            key = digest_of_numbers((0, time_ns))  # what `digest_of_times` gives, but faster
            yield Record(RawSpan(op, time_ns, None, (), about if number else first), key)
    else:
        yield latency_record(fastest_ns, {**about, attr.MIN_NS: fastest_ns or 0}, line)
    if any(layer.duration_ns for layer in layers):
        yield _layers_record(layers)


def _time_ns(microseconds: object) -> int | None:
    try:
        return length_ns(microseconds, "us")
    except ValueError:
        return None


def _layer(entry: object) -> _HubLayer | None:
    if not (isinstance(entry, dict) and {"name", "type", "compute_unit"} <= entry.keys()):
        return None
    name, layer_type, unit = map(str, map(entry.pop, ("name", "type", "compute_unit")))
    duration_ns = _time_ns(time := entry.pop("execution_time", None))
    if duration_ns is None and time is not None:
        return None
    figures = dict(flattened(_PREFIX, entry))
    if cycles := figures.pop(f"{_PREFIX}.execution_cycles", None):
        figures[attr.CYCLES] = cycles
    return _HubLayer(name, layer_type or "unknown", unit.strip().upper(), duration_ns, figures)


def _setups(summary: dict[str, Any]) -> Iterator[Record]:
    """Yield a record for compiling, for the cold load and for the warm load.

    Only the cold load counts as the run's set-up time.
    """
    for stage in _STAGES:
        if duration_ns := _time_ns(summary.get(f"{stage}_time")):
            about = _members_about(stage, summary)
            if stage != "first_load":
                about[attr.BETWEEN_INFERENCES] = True
            op = shared_op(stage.replace("_", " "), Tier.SETUP)
            yield Record(RawSpan(op, duration_ns, attributes=about), "")


def _members_about(stage: str, summary: dict[str, Any]) -> dict[str, Value]:
    about: dict[str, Value] = {}
    for name, value in summary.items():
        if stage in name and name != "all_inference_times":
            with suppress(ValueError):  # a stage that did not happen has null or zeros
                if isinstance(value, list) and any(value):
                    about[f"{_PREFIX}.{name}"] = tuple(map(integer, value))
                elif value:
                    about[f"{_PREFIX}.{name}"] = integer(value)
    return about


def _about_inferences(summary: dict[str, Any], layers: list[_HubLayer]) -> dict[str, Value]:
    about = _members_about("inference", summary)
    if peak := about.pop(f"{_PREFIX}.estimated_inference_peak_memory", None):
        about[attr.PEAK_MEMORY_BYTES] = peak
    is_accelerated = any(layer.unit in _ACCELERATORS for layer in layers)
    untimed = [one.type for one in layers if one.unit == "CPU" and one.duration_ns is None]
    if is_accelerated and untimed:
        about[attr.UNTIMED_FALLBACKS] = tuple(untimed)
    return about


def _layers_record(layers: list[_HubLayer]) -> Record:
    # A job can ask for the CPU, which is then no fallback.
    is_accelerated = any(layer.unit in _ACCELERATORS for layer in layers)
    subgraphs = []
    for unit, group in groupby(enumerate(layers), lambda pair: pair[1].unit):
        ops = []
        for index, (name, layer_type, _, duration_ns, figures) in group:
            op = _layer_op(name, layer_type, unit, index, is_accelerated)
            ops.append(RawSpan(op, duration_ns or 0, None, (), figures))
        op = shared_op(unit, Tier.SUBGRAPH, attributes=_device(unit))
        subgraphs.append(RawSpan(op, None, children=ops))
    op = shared_op("ops", Tier.SUMMARY, Timing.AVERAGED)
    return Record(RawSpan(op, None, None, as_columns(subgraphs), {attr.SEPARATE_PASS: True}), "")


def _device(unit: str) -> dict[str, Value]:
    return {} if unit == "UNSPECIFIED" else {attr.DEVICE: unit}


@lru_cache(maxsize=OP_CACHE_SIZE)
def _layer_op(name: str, layer_type: str, unit: str, index: int, is_accelerated: bool) -> Op:
    about = _device(unit)
    if about and is_accelerated:
        about[attr.OP_FALLBACK] = unit == "CPU"
    about |= {attr.OP_NAME: name, attr.OP_TYPE: layer_type, f"{_PREFIX}.index": index}
    return shared_op(layer_type, Tier.OP, Timing.AVERAGED, attributes=about)
