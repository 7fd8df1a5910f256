"""Classify a row by its table and description: set-up, a runtime step, or work on a device."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from nputrace._formats.neuron.tables import StepRow, StepTable
from nputrace._model import attributes as attr
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Attributes,
    RawSpan,
    Schedule,
    Tier,
    Timing,
    Value,
    shared_op,
)

_PLACE = (
    r"subgraph#(?P<subgraph>[\d-]+)"
    r"(?: location(?P<locations>(?:#\d{1,18})+)(?:: ?(?P<types>.*))?)?"
)
_ON_DEVICE = re.compile(rf"(?P<name>.+?)(?: core(?P<core>\d{{1,9}}))? - {_PLACE}", re.IGNORECASE)
_IN_STEP = re.compile(rf"(?P<name>.+?) \({_PLACE}\)", re.IGNORECASE)
_HOST_SUFFIX = re.compile(r" - [^-]* device$", re.IGNORECASE)


class Role(Enum):
    SETUP = auto()  # runs once, outside any inference
    BINDING = auto()  # sets an inference's input or output, before it starts
    INFERENCE = auto()
    STEP = auto()  # the runtime's work inside an inference
    DEVICE = auto()  # a subgraph, a core or an op


@dataclass(frozen=True, slots=True)
class RuntimeStep:
    name: str
    device: str | None = None
    subgraph: str | None = None
    core: int | None = None
    locations: tuple[int, ...] = ()
    op_types: tuple[str, ...] = ()


@lru_cache(maxsize=OP_CACHE_SIZE)
def step_of(description: str) -> RuntimeStep:
    on_device = _ON_DEVICE.fullmatch(description)
    if not (match := on_device or _IN_STEP.fullmatch(description)):
        return RuntimeStep(_HOST_SUFFIX.sub("", description))
    core = on_device["core"] if on_device else None
    return RuntimeStep(
        name=match["name"],
        device=match["name"] if on_device else None,
        subgraph=match["subgraph"],
        core=None if core is None else int(core),
        locations=tuple(map(int, (match["locations"] or "").split("#")[1:])),
        op_types=tuple(filter(None, map(str.strip, (match["types"] or "").split("+")))),
    )


def role_of(table: StepTable, row: StepRow) -> Role:
    if table.level == 1 and row.description.lower() == "inference":
        return Role.INFERENCE
    if table.is_setup or (table.is_summary and row.mean_ns is None):
        return Role.SETUP
    if table.level == 1:
        return Role.BINDING
    return Role.DEVICE if table.level > 2 or step_of(row.description).subgraph else Role.STEP


@dataclass(slots=True)
class StepTime:
    """A row of a table, with the duration that its span will have: the row's time or its mean."""

    table: StepTable
    row: StepRow
    duration_ns: int
    averaged: bool = False

    @property
    def step(self) -> RuntimeStep:
        return step_of(self.row.description)

    @property
    def key(self) -> tuple[str, str]:
        """The table's title and the row's description, which identify a step within a report.

        A step's summary row and its history rows have the same key.
        """
        return self.table.title, self.row.description

    @property
    def role(self) -> Role:
        return role_of(self.table, self.row)

    @property
    def start_ns(self) -> int | None:
        # From level 3 on, CPUTimestamp is when the figure was recorded, after the work had ended.
        return self.row.timestamp_ns if self.table.level <= 2 else None

    def span(
        self, name: str, tier: Tier, identity: Attributes | None = None, lane: str | None = None
    ) -> RawSpan:
        row = self.row
        constant = {**(identity or {}), "npu.neuron.description": row.description}
        if not self.table.is_setup:
            constant["npu.neuron.level"] = self.table.level
        timing = Timing.AVERAGED if self.averaged else Timing.MEASURED
        schedule = Schedule.PARALLEL if tier is Tier.CORE else Schedule.SEQUENTIAL
        op = shared_op(name, tier, timing, lane=lane, schedule=schedule, attributes=constant)
        return RawSpan(
            op, self.duration_ns, self.start_ns, attributes=self._cells(), event=row.event
        )

    def _cells(self) -> dict[str, Value]:
        row = self.row
        recorded = row.timestamp_ns if self.start_ns is None else None
        cells = {
            attr.CALLS: row.calls,
            "npu.neuron.total_ns": row.time_ns if row.time_ns != self.duration_ns else None,
            "npu.neuron.graph": row.graph,
            "npu.neuron.exe_index": row.order,
            "npu.neuron.recorded_unix_ns": recorded,
            **{f"npu.neuron.{column}": value for column, value in row.other.items()},
        }
        return {name: value for name, value in cells.items() if value is not None}
