"""Parse Neuron 7's per-op files: execution_result.json has the cycles, dla_info.json the ops.

    {"dlaID": "a1", "inferences": [{"codes": [{"flows": [{"id": 0, "pmu": {"endCycle": 900}}]}]}]}
    {"id": "a1", "graphs": [{"subgraphs": [{"codes": [{"flows": [{"id": 0, "opIndices": [3]}]}]}]}]}

An entry of `codes` is read as a core and `endCycle` as that core's running count. MediaTek
documents neither, nor the clock, so every span is `estimated`. Of dla_info.json, all but a flow's
op indices and buffer accesses is ignored.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson

from nputrace._config import Settings
from nputrace._input.json_stream import JsonText
from nputrace._input.siblings import nearest_siblings
from nputrace._input.source import Source, open_file
from nputrace._input.values import clock_or_assumed, cycles_to_ns, integer, snake_case
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import (
    Attributes,
    RawSpan,
    Record,
    Schedule,
    Tier,
    Timing,
    Value,
    shared_op,
)

# An object that begins a line and has one of these keys before any nested value.
_OPENING = r'^[ \t]*(?=\{[^][{}]{0,1000}?"(?:%s)"\s*:)'
_RESULT = re.compile(_OPENING % "dlaID|inferences", re.MULTILINE)
_INFO = re.compile(_OPENING % "graphs", re.MULTILINE)
_CANDIDATES = 50
_ASSUMED_MHZ = 1000.0
_COPY_AGAIN = "copy it from the board again, after the runtime has exited"
_WRONG_SHAPE = (KeyError, TypeError, ValueError, AttributeError)

#: What dla_info.json says about a flow, by graph, subgraph, core and flow id.
_Details = dict[tuple[int, int, int, int], Attributes]


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text = JsonText(source)
    if not text.seek(_RESULT):
        if JsonText(source).seek(_INFO):
            cause = "this is a dla_info.json, which names ops but holds no times"
            raise CaptureError(Code.COMPANION, cause, "convert its execution_result.json")
        return
    result = text.value()
    try:
        yield from _records(result, source, settings, diagnostics)
    except _WRONG_SHAPE as error:
        what = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = f"this is not laid out like an execution_result.json ({what})"
        raise CaptureError(Code.DAMAGED, cause, _COPY_AGAIN) from error


def _records(
    result: Any, source: Source, settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    if not result["inferences"]:
        cause = "the file holds no inference"
        raise CaptureError(Code.NO_INFERENCE, cause, "run the model at least once")
    clock_mhz = clock_or_assumed(settings.clock_mhz, _ASSUMED_MHZ, diagnostics)
    dla_id = str(result.get("dlaID", ""))
    details = _find_details(source, dla_id)
    if details is None:
        cause = f"no dla_info.json with the id {dla_id!r} is beside it, so flows have no op indices"
        remedy = "copy that file from the board into the same directory"
        diagnostics.warn(Code.MISSING_DETAIL, cause, remedy)
    about: dict[str, Value] = {attr.CLOCK_MHZ: clock_mhz, "npu.neuron.dla_id": dla_id}
    root_op = shared_op("inference", Tier.INFERENCE, Timing.ESTIMATED, attributes=about)
    for position, entries in enumerate(_inferences(result["inferences"])):
        subgraphs = [_subgraph(entry, details or {}, clock_mhz, diagnostics) for entry in entries]
        root = RawSpan(root_op, None, children=subgraphs)
        if (vendor_id := entries[0].get("inferenceID")) is not None:
            root.annotate({attr.INFERENCE_ID: str(vendor_id)})
        key = f"{position}.{digest(orjson.dumps(entries, float, orjson.OPT_SORT_KEYS))}"
        # Without its dla_info.json the record is pending, since that file may still arrive.
        yield Record(root, key, pending=None if details is not None else dla_id)


def _inferences(entries: Any) -> Iterator[list[Any]]:
    """Yield the entries of each inference. An entry is one execution of a subgraph.

    Consecutive entries with the same `inferenceID` form one inference. An entry without that id is
    an inference by itself.
    """
    for vendor_id, runs in groupby(entries, lambda entry: entry.get("inferenceID")):
        if vendor_id is None:
            yield from ([run] for run in runs)
        else:
            yield list(runs)


def _subgraph(entry: Any, details: _Details, clock_mhz: float, diagnostics: Diagnostics) -> RawSpan:
    graph, subgraph = _count(entry.get("graphIndex", 0)), _count(entry.get("subgraphIndex", 0))
    device = str(entry.get("target") or "MDLA")
    identity = {attr.DEVICE: device, attr.SUBGRAPH_ID: f"{graph}-{subgraph}"}
    cores = []
    for core, code in enumerate(entry["codes"]):
        flows, cycles = [], 0
        for flow in code["flows"]:
            flow_id, end = _count(flow["id"]), _count(flow["pmu"]["endCycle"])
            if end < cycles:
                cause = f"endCycle falls from {cycles} to {end} at flow {flow_id} of core {core}"
                diagnostics.warn(Code.INCONSISTENT, cause, "that flow was left out")
                continue
            constant = {
                "npu.neuron.flow_id": flow_id,
                **details.get((graph, subgraph, core, flow_id), {}),
            }
            counters = {attr.CYCLES: end - cycles, "npu.neuron.end_cycle": end}
            for event in flow["pmu"].get("events", ()):
                counters[f"npu.neuron.pmu.{_count(event['event'])}"] = _count(event["value"])
            # Converting the ends, not the differences, keeps rounding from adding up.
            duration_ns = cycles_to_ns(end, clock_mhz) - cycles_to_ns(cycles, clock_mhz)
            op = shared_op("flow", Tier.OP, Timing.ESTIMATED, attributes=constant)
            flows.append(RawSpan(op, duration_ns, attributes=counters))
            cycles = end
        op = shared_op(
            f"core{core}",
            Tier.CORE,
            Timing.ESTIMATED,
            lane=f"{device} core{core}",
            schedule=Schedule.PARALLEL,
            attributes={**identity, attr.CORE_ID: core},
        )
        cores.append(RawSpan(op, None, children=flows, attributes={attr.CYCLES: cycles}))
    op = shared_op(device, Tier.SUBGRAPH, Timing.ESTIMATED, lane=device, attributes=identity)
    return RawSpan(op, None, children=cores)


def _count(value: object) -> int:
    if (count := integer(value)) < 0:
        raise ValueError(f"{count} is not a count")
    return count


def _find_details(source: Source, dla_id: str) -> _Details | None:
    """Find the dla_info.json with this id beside the source, and return each flow's attributes.

    Return None if there is none. Files with `dla_info` in their names are tried first, and then the
    files whose names sort nearest to the source's.
    """
    twin = source.path.name.replace("execution_result", "dla_info") if source.path else ""
    likely = nearest_siblings(source, "dla_info", _CANDIDATES, near=twin)
    for path in dict.fromkeys([*likely, *nearest_siblings(source, "", _CANDIDATES)]):
        if (details := _read_details(path, dla_id)) is not None:
            source.companions.append(path)
            return details
    return None


def _read_details(path: Path, dla_id: str) -> _Details | None:
    try:
        with open_file(path) as source:
            text = JsonText(source)
            if '"graphs"' not in source.head() or not text.seek(_INFO):
                return None
            info = text.value()
        return dict(_flow_details(info)) if info["id"] == dla_id else None
    except (OSError, CaptureError, *_WRONG_SHAPE):
        return None


def _flow_details(info: Any) -> Iterator[tuple[tuple[int, int, int, int], Attributes]]:
    for graph_index, graph in enumerate(info["graphs"]):
        for subgraph_index, subgraph in enumerate(graph["subgraphs"]):
            memory = {b["id"]: snake_case(b["memoryType"]) for b in subgraph.get("buffers", ())}
            for core, code in enumerate(subgraph.get("codes", ())):
                for flow in code["flows"]:
                    accessed: Counter[str] = Counter()
                    for access in flow.get("bufferAccesses", ()):
                        kind = memory.get(access["buffer_id"], "other")
                        accessed[f"npu.neuron.{kind}_bytes"] += _count(access["size"])
                    details: dict[str, Value] = dict(accessed)
                    if indices := tuple(map(_count, flow.get("opIndices", ()))):
                        details[attr.OP_NAME] = "op#" + "#".join(map(str, indices))
                        details["npu.neuron.op_indices"] = indices
                    yield (graph_index, subgraph_index, core, _count(flow["id"])), details
