"""Build the records of a profile: the request, and after it the totals of its nodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from nputrace._config import Settings
from nputrace._formats.common.attribute_columns import as_columns
from nputrace._formats.trinity.models import ModelFinder, file_name
from nputrace._formats.trinity.profile import Profile, ProfileEntry, node_totals
from nputrace._formats.trinity.tvn import NodeTables
from nputrace._input.source import Source
from nputrace._input.values import clock_or_assumed, cycles_to_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import (
    OP_CACHE_SIZE,
    UNIX_CLOCK,
    Op,
    RawSpan,
    Record,
    Tier,
    Timing,
    Value,
    shared_op,
)

_ASSUMED_MHZ = 1000.0
#: The last opcode of each unit. The numbers are Samsung's; which unit runs them is inferred.
_UNITS = {0x01: "control", 0x03: "NNA DMA", 0x21: "NNA", 0x3F: None, 0x41: "DSP DMA", 0x93: "DSP"}


@dataclass(frozen=True, slots=True)
class _Clocks:
    npu_mhz: float
    dsp_mhz: float | None
    timing: Timing

    def of(self, unit: str | None) -> tuple[float, Timing]:
        """Return a unit's clock frequency, and whether times at it are measured or estimated."""
        if not (unit and unit.startswith("DSP")):
            return self.npu_mhz, self.timing
        return (self.dsp_mhz, Timing.MEASURED) if self.dsp_mhz else (self.npu_mhz, Timing.ESTIMATED)


class RecordBuilder:
    def __init__(self, source: Source, settings: Settings, diagnostics: Diagnostics) -> None:
        #: The position of the next profile among those of the file.
        self.position: int = source.start.state or 0
        self._models = ModelFinder(source, diagnostics)
        self._settings, self._diagnostics = settings, diagnostics

    def records(self, profile: Profile, is_open: bool = False) -> Iterator[Record]:
        models, diagnostics, position = self._models, self._diagnostics, self.position
        self.position += 1
        if not profile.rows and profile.total_cycles is None:
            cause, remedy = "the profile is empty", "fetch it after the request has finished"
            diagnostics.warn(Code.NO_INFERENCE, cause, remedy, profile.line)
            return
        found = None if profile.by_node else models.find(profile)
        name, tables = found or (None, None)
        name = file_name(profile.model) if profile.model else name
        given_mhz = self._settings.clock_mhz or profile.npu_mhz
        npu_mhz = clock_or_assumed(given_mhz, _ASSUMED_MHZ, diagnostics)
        timing = Timing.MEASURED if given_mhz else Timing.ESTIMATED
        clocks = _Clocks(npu_mhz, profile.dsp_mhz, timing)
        content = digest(profile.total_cycles, [row.cycles for row in profile.rows])
        record = Record(
            _root(profile, name, tables, clocks),
            f"{profile.start_unix_ns or position}.{content}",
            UNIX_CLOCK if profile.start_unix_ns else None,
            profile.line,
            profile.error,
            draft_key=f"{position}.open",
            model=name and name.removesuffix(".tvn"),
        )
        if is_open:
            record.pending = f"{record.key}.{sum(len(row.attributes) for row in profile.rows[-1:])}"
            record.key = f"{position}.open" if profile.error else record.key
        elif profile.model and not profile.by_node and models.lacks(profile.model):
            record.pending = record.key  # the model may still be on its way
        yield record
        if tables:
            nodes = _node_spans(node_totals(profile.rows, tables), clocks)
            about = {attr.CLOCK_MHZ: clocks.npu_mhz, **profile.attributes}
            op = shared_op("nodes", Tier.SUMMARY, Timing.ESTIMATED)
            root, key = RawSpan(op, None, None, nodes, about), f"{record.key}.nodes"
            yield Record(root, key, line=profile.line, pending=record.pending, model=record.model)


def _root(
    profile: Profile, model: str | None, tables: NodeTables | None, clocks: _Clocks
) -> RawSpan:
    has_starts = _has_starts(profile, clocks)
    if profile.by_node:
        children = _node_spans(profile.rows, clocks)
    else:
        children = _cores(profile, tables, clocks, has_starts)
    if model and children:
        op = shared_op("model", Tier.SUBGRAPH, Timing.DERIVED, attributes={attr.SUBGRAPH_ID: model})
        children = [RawSpan(op, None, children=children)]
    op = shared_op("inference", Tier.INFERENCE, clocks.timing)
    root = RawSpan(op, None, profile.start_unix_ns, as_columns(children))
    root.annotate({attr.CLOCK_MHZ: clocks.npu_mhz, **profile.attributes})
    if profile.dsp_mhz:
        root.annotate({"npu.trinity.dsp_mhz": profile.dsp_mhz})
    if profile.total_cycles is not None:
        root.duration_ns = cycles_to_ns(profile.total_cycles, clocks.npu_mhz)
        root.annotate({attr.CYCLES: profile.total_cycles})
        if has_starts and _counts_from_the_request(profile):
            root.start_ns = profile.start_unix_ns or 0
    return root


def _node_spans(rows: list[ProfileEntry], clocks: _Clocks) -> list[RawSpan]:
    """Return the nodes' spans, which are estimated since they are shares of instructions."""
    return [
        RawSpan(
            shared_op(row.name, Tier.OP, Timing.ESTIMATED, attributes={attr.OP_NAME: row.name}),
            cycles_to_ns(row.cycles, clocks.npu_mhz),
            attributes={attr.CYCLES: row.cycles, **row.attributes},
        )
        for row in rows
    ]


def _cores(
    profile: Profile, tables: NodeTables | None, clocks: _Clocks, has_starts: bool
) -> list[RawSpan]:
    """Return the instructions, grouped by the unit that ran them."""
    is_shifted = has_starts and not _counts_from_the_request(profile)
    origin_cycles = min(row.start_cycles or 0 for row in profile.rows) if is_shifted else 0
    instructions = []
    for position, row in enumerate(profile.rows):
        clock_mhz, timing = clocks.of(unit := _unit(row.opcode))
        timing = Timing.PLACED if is_shifted and timing is Timing.MEASURED else timing
        nodes = tables.nodes_of(position) if tables else ()
        op = _instruction_op(row.name, row.opcode, nodes, timing)
        counters = {attr.CYCLES: row.cycles, **row.attributes}
        for name, _ in op.attributes:
            counters.pop(name, None)
        if row.start_cycles is not None:
            counters["npu.trinity.start_cycles"] = row.start_cycles
        span = RawSpan(op, cycles_to_ns(row.cycles, clock_mhz), None, (), counters)
        if has_starts:
            offset_ns = cycles_to_ns((row.start_cycles or 0) - origin_cycles, clocks.npu_mhz)
            span.start_ns = (profile.start_unix_ns or 0) + offset_ns
        instructions.append((unit, span))
    # With starts, each unit is one span. Without, each unbroken run on it is, to keep the order.
    if has_starts:
        units = list(dict.fromkeys(unit for unit, _ in instructions))
        instructions.sort(key=lambda pair: (units.index(pair[0]), pair[1].start_ns))
    spans: list[RawSpan] = []
    for unit, run in groupby(instructions, key=itemgetter(0)):
        members = [span for _, span in run]
        spans += [RawSpan(_core_op(unit), None, children=members)] if unit else members
    return spans


@lru_cache(maxsize=OP_CACHE_SIZE)
def _instruction_op(
    name: str, opcode: int | None, nodes: tuple[tuple[int, str], ...], timing: Timing
) -> Op:
    attributes: dict[str, Value] = {attr.OP_TYPE: name} if name else {}
    if opcode is not None:
        attributes["npu.trinity.opcode"] = opcode
    if nodes:
        attributes["npu.trinity.node_ids"], attributes[attr.OP_FUSED] = zip(*nodes, strict=True)
    return shared_op(name, Tier.OP, timing, attributes=attributes)


@lru_cache
def _core_op(unit: str) -> Op:
    return shared_op(unit, Tier.CORE, lane=unit, attributes={attr.DEVICE: unit})


@lru_cache(maxsize=256)
def _unit(opcode: int | None) -> str | None:
    if opcode is None:
        return None
    return next((unit for last, unit in _UNITS.items() if opcode <= last), None)


def _has_starts(profile: Profile, clocks: _Clocks) -> bool:
    """Return whether the instructions' start cycles can be used.

    They cannot if two clocks are in use, since nothing says which of them a start counts.
    """
    starts = [row.start_cycles for row in profile.rows]
    opcodes = {row.opcode for row in profile.rows}
    on_dsp = any(clocks.of(_unit(opcode))[0] != clocks.npu_mhz for opcode in opcodes)
    return bool(starts) and None not in starts and (any(starts) or len(starts) == 1) and not on_dsp


def _counts_from_the_request(profile: Profile) -> bool:
    """Return whether start cycles count from the request's start.

    Their origin is undocumented, so this is assumed when every instruction then fits in the total.
    """
    last = max((row.start_cycles or 0) + row.cycles for row in profile.rows)
    return profile.total_cycles is not None and last <= profile.total_cycles
