"""Recognise Ascend's tables by their headers, and convert their cells to values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from nputrace._formats.ascend.capture import NO_ID, PREFIX
from nputrace._input.tables import PADDING, Row, Table
from nputrace._input.values import column_of_numbers, doubles, length_ns, typed
from nputrace._model.columns import Column
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import OP_CACHE_SIZE, Value


class TableKind(Enum):
    OPS = auto()
    TASK_TIMES = auto()
    SCHEDULER = auto()
    OP_COUNTS = auto()
    COUNTERS = auto()
    GRAPH = auto()
    FUSION = auto()
    TOP_DOWN = auto()
    MODEL_TIMES = auto()
    ACL = auto()
    API_TOTALS = auto()
    ITERATIONS = auto()
    STEP_FIGURES = auto()
    # MindSpore's own
    OP_MEANS = auto()
    STEP_TICKS = auto()
    # The tables of `msprof op`
    LAUNCH = auto()
    BLOCK_COUNTERS = auto()


_TORCH_NAMES = {
    "name": "op_name",
    "type": "op_type",
    "accelerator_core": "task_type",
    "start_time": "task_start_time",
    "duration": "task_duration",
    "wait_time": "task_wait_time",
}
_TASK_TIME_NAMES = {
    "kernel_name": "op_name",
    "kernel_type": "task_type",
    "task_start": "task_start_time",
    "task_time": "task_duration",
}
_OP_COUNT_NAMES = {"total_time": "time", "core_type": "task_type"}
_MINDSPORE_NAMES = {
    **dict.fromkeys(("full_op_name", "full_kernel_name", "full_kernel_time"), "op_name"),
    "op_name": "short_name",
    "kernel_type": "op_type",
    "execution_time": "time",
    "execution_frequency": "count",
}
#: The columns that prove each table, and other names for its columns. The first match counts.
_SIGNATURES: list[tuple[TableKind, str, dict[str, str]]] = [
    (TableKind.LAUNCH, "op_name task_duration current_freq", {}),
    (TableKind.BLOCK_COUNTERS, "block_id sub_block_id", {}),
    (TableKind.OPS, "op_name task_duration", {}),
    (TableKind.OPS, "op_type task_duration", {}),
    (TableKind.OPS, "accelerator_core duration", _TORCH_NAMES),
    (TableKind.TASK_TIMES, "kernel_name kernel_type task_time task_start", _TASK_TIME_NAMES),
    (TableKind.SCHEDULER, "task_id stream_id time count", {"type": "task_type"}),
    (TableKind.OP_COUNTS, "op_type core_type count total_time", _OP_COUNT_NAMES),
    (TableKind.COUNTERS, "task_id stream_id aicore_time", {}),
    (TableKind.COUNTERS, "task_id stream_id total_cycles", {}),
    (TableKind.GRAPH, "op_name op_type task_id input_shapes", {}),
    (TableKind.FUSION, "fusion_op original_ops", {"fusion_op": "op_name"}),
    (TableKind.TOP_DOWN, "infer_id module start_time duration", {}),
    (TableKind.TOP_DOWN, "infer_id module_name start_time duration", {"module_name": "module"}),
    (TableKind.MODEL_TIMES, "model_id inference_start_time inference_duration", {}),
    (TableKind.ACL, "name type start_time duration process_id thread_id", {}),
    (TableKind.API_TOTALS, "name stream_id time calls", {"name": "op_name", "calls": "count"}),
    (TableKind.API_TOTALS, "api_name level time count", {"api_name": "op_name"}),
    (TableKind.ITERATIONS, "iteration_id iteration_end iteration_time", {}),
    (TableKind.STEP_FIGURES, "step computing free stage", {}),
    (TableKind.OPS, "op_name stream_id start_time duration", _TORCH_NAMES),
    (TableKind.STEP_TICKS, "step_num start_point end_point total", {}),
    (TableKind.GRAPH, "task_id stream_id full_op_name op_type", _MINDSPORE_NAMES),
    (TableKind.GRAPH, "task_id stream_id full_kernel_name kernel_type", _MINDSPORE_NAMES),
    (TableKind.OP_MEANS, "full_op_name execution_time", _MINDSPORE_NAMES),
    (TableKind.OP_MEANS, "full_kernel_name execution_time", _MINDSPORE_NAMES),
    (TableKind.OP_MEANS, "full_kernel_time execution_time", _MINDSPORE_NAMES),
]
_NEWER_NAMES = {"block_num": "block_dim", "mix_block_num": "mix_block_dim"}

_UNIT = re.compile(r"(.+)_(ns|us|ms)")
_TEXT = re.compile(
    r"(?:.*[._])?(?:name|types?|shapes|formats|ops|ids|state|eligible|module|api|level|info|subgraph)"
)
# These columns are always floats, although the profiler may print a zero as 0.
_FRACTIONAL = re.compile(r".*(?:_us|_ms|_kb|_time|ratio|rate|_bw|bound|percent|variance).*")
_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d*)?(?:[eE][+-]?\d{1,2})?", re.ASCII)
_NOTHING = frozenset({"", "N/A", "n/a", "NA", "#N/A", "nan", "NaN", "None", "NULL"})


class ColumnHeading(NamedTuple):
    name: str
    unit: str | None

    @property
    def attribute(self) -> str:
        return f"{PREFIX}.{self.name}{f'_{self.unit}' if self.unit else ''}"


@dataclass(frozen=True, slots=True)
class TableSchema:
    kind: TableKind
    columns: list[ColumnHeading]
    #: The position of the first column that has each name.
    positions: dict[str, int]
    #: The headings as the file prints them.
    headings: list[str]

    @property
    def required_cells(self) -> int:
        # An iteration's row stops after the last of its pairs of reduce columns.
        if self.kind is TableKind.STEP_TICKS:
            return self.positions["total"] + 1
        return self.positions.get("reduce_start", len(self.columns))

    @property
    def number_columns(self) -> list[int]:
        return [n for n, column in enumerate(self.columns) if not _TEXT.fullmatch(column.name)]

    @property
    def key_column(self) -> int | None:
        return self.positions.get("task_duration")

    def text(self, row: Row, name: str) -> str | None:
        position = self.positions.get(name)
        return None if position is None or row.cells[position] in _NOTHING else row.cells[position]

    def id(self, row: Row, name: str) -> str | None:
        return id_of(self.text(row, name) or "")

    def length_ns(self, row: Row, name: str, unit: str) -> int:
        return length_ns(row.cells[self.positions[name]], unit)

    def unit(self, name: str) -> str | None:
        return self.columns[self.positions[name]].unit if name in self.positions else None

    def others(self, *taken: str) -> list[tuple[int, str]]:
        """Return the position and the attribute name of every column except the named ones."""
        columns = enumerate(self.columns)
        return [(n, column.attribute) for n, column in columns if column.name not in ("", *taken)]


@dataclass(slots=True)
class AscendTable(Table[TableSchema]):
    """A parsed table, with the id of the device that it describes and a place for its warnings."""

    device: str | None
    diagnostics: Diagnostics

    def sample_cells(self, name: str) -> list[str]:
        """Return the non-empty cells of the column `name`, from the table's first rows only."""
        return [cell for row in self.sample if (cell := self.schema.text(row, name))]

    def duration_unit(self, name: str, usual: str) -> str:
        """Return the unit in a column's heading. If it has none, warn and return `usual`."""
        if unit := self.schema.unit(name):
            return unit
        cause = f"{name.replace('_', ' ').title()!r} has no unit, and was read as {usual}"
        remedy = "if that is wrong, add (ns), (us) or (ms) to the heading"
        self.diagnostics.warn(Code.ASSUMED_UNIT, cause, remedy, self.line)
        return usual

    @contextmanager
    def skipping_damaged(self, row: Row) -> Iterator[None]:
        """Catch a ValueError in the `with` block, and warn that this row was left out."""
        try:
            yield
        except ValueError as error:
            cause = f"{error!s:.80}, so this row was left out"
            self.diagnostics.warn(Code.DAMAGED, cause, "export the table again", row.line)


def id_of(cell: str) -> str | None:
    text = cell.strip(PADDING).removesuffix(".0")  # pandas saves ids as floats
    return None if text in _NOTHING or text in (NO_ID, "-1", "host") else text


def column_values(attribute: str, cells: Sequence[str]) -> Column:
    """Convert a column's cells to attribute values, with None for each empty cell."""
    is_text, is_fractional = _column_type(attribute)
    if not is_text and (numbers := column_of_numbers(cells, NO_ID)):
        if is_fractional:
            return doubles(numbers)
        # A sum is an int only if every number is one.
        if type(sum(numbers)) is int and -(2**63) < min(numbers) <= max(numbers) < 2**63:
            return numbers
    values = {cell: _value_or_none(attribute, cell.strip(PADDING)) for cell in set(cells)}
    return list(map(values.__getitem__, cells))


@lru_cache(maxsize=OP_CACHE_SIZE)
def _value_or_none(attribute: str, cell: str) -> Value | None:
    return None if cell in _NOTHING or cell == NO_ID else value_of(attribute, cell)


def attributes(row: Row, columns: list[tuple[int, str]]) -> Iterator[tuple[str, Value]]:
    """Yield an attribute name and a value for each non-empty cell of a row in the given columns."""
    for position, name in columns:
        if (value := _value_or_none(name, row.cells[position])) is not None:
            yield name, value


def value_of(attribute: str, cell: str) -> Value:
    is_text, is_fractional = _column_type(attribute)
    number = cell.removesuffix("%") if attribute.endswith("percent") else cell
    if is_text or not _NUMBER.fullmatch(number):
        return cell
    value = None if is_fractional else typed(number.removesuffix(".0"))
    return value if isinstance(value, int) else float(number)


@lru_cache(maxsize=1024)
def _column_type(attribute: str) -> tuple[bool, bool]:
    return bool(_TEXT.fullmatch(attribute)), bool(_FRACTIONAL.fullmatch(attribute))


def column_of(heading: str) -> ColumnHeading:
    heading = heading.lower().replace("%", "percent").replace("\u00b5", "u").replace("\u03bc", "u")
    name = re.sub(r"[\W_]+", "_", heading).strip("_")
    if match := _UNIT.fullmatch(name):
        return ColumnHeading(match[1], match[2])
    return ColumnHeading(_NEWER_NAMES.get(name, name), None)


def recognise(headings: list[str]) -> TableSchema | None:
    """Return the schema of the table that has these headings, or None if it is not Ascend's."""
    columns = list(map(column_of, headings))
    names = {column.name for column in columns}
    for kind, required, renamed in _SIGNATURES:
        if names.issuperset(required.split()):
            columns = [ColumnHeading(renamed.get(c.name, c.name), c.unit) for c in columns]
            positions = {c.name: n for n, c in reversed(list(enumerate(columns)))}
            return TableSchema(kind, columns, positions, headings)
    return None
