"""Spans as a table with one row each: as columns, CSV or Parquet. See docs/reference/table.md."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Any

import orjson

from nputrace._export.delivery import Batch
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, Value
from nputrace._model.traces import PlacedTrace
from nputrace._timeline.self_time import self_times_ns

Columns = dict[str, list[Any]]

#: Public, and in this order. Each is named with its type in Arrow.
COLUMNS = {
    **dict.fromkeys(("board", "model", "run", "capture", "format", "trace_id"), "string"),
    "inference": "int64",
    "root_tier": "string",
    "span": "int64",
    "parent": "int64",
    **dict.fromkeys(("tier", "name", "op_type", "op_name", "device"), "string"),
    "fallback": "bool",
    "timing": "string",
    **dict.fromkeys(("start_unix_ns", "duration_ns", "own_ns"), "int64"),
    "error": "string",
    "attributes": "string",
}
CSV_HEADER = f"{','.join(COLUMNS)}\r\n".encode()

_OP_COLUMNS = ("tier", "name", "op_type", "op_name", "device", "fallback", "timing", "attributes")
_BATCH_ROWS, _ROW_GROUP_ROWS = 8192, 65_536
# What a spreadsheet would run as a formula. An apostrophe is marked too, so that it can be undone.
_FORMULA = r"\s*[=+\-@]|['\t\r]"
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)"
)
# What it would show as something else: `007`, `3/4`, the date `dec1`, but not ONNX's node `452`.
_VALUE = (
    rf"(?!(?:0|[1-9]\d{{0,10}})\Z)[\s(.,$]*\d[\d\s.,:/%)et+-]*$|(?:true|false)$"
    rf"|{_MONTH}[ /-]?\d[\d ,/-]*$|\d+[ /-]?{_MONTH}[\d ,/-]*$"
)
_NEEDS_MARK = {
    name: re.compile(_FORMULA + f"|{_VALUE}" * (name in ("name", "op_type", "op_name")), re.I).match
    for name, kind in COLUMNS.items()
    if kind == "string" and name != "attributes"  # which begins with a brace
}


def empty_table() -> Columns:
    return {name: [] for name in COLUMNS}


def append_rows(table: Columns, trace: PlacedTrace, title: str) -> None:
    tree, about, resource = trace.tree, trace.about, dict(trace.resource)
    same_in_all = {
        "board": _text(resource.get(attr.HOST_NAME)),
        "model": _text(about.get(attr.MODEL)),
        "run": _text(about.get(attr.RUN)),
        "capture": title,
        "format": trace.format,
        "trace_id": trace.trace_id.hex(),
        "inference": about.get(attr.INFERENCE_INDEX),
        "root_tier": trace.tier.value,
        "error": trace.error,
    }
    for name, value in same_in_all.items():
        table[name] += [value] * len(tree)
    first = len(table["span"])
    table["span"] += range(len(tree))
    table["parent"] += [None, *tree.parents[1:]]
    table["start_unix_ns"] += map(trace.start_unix_ns.__add__, tree.starts_ns)
    table["duration_ns"] += tree.durations_ns
    table["own_ns"] += self_times_ns(tree)
    for name, cells in zip(_OP_COLUMNS, zip(*map(_op_cells, tree.ops), strict=True), strict=True):
        table[name] += cells
    for row in range(len(tree)) if tree.counters else (0, *tree.attributes):
        attributes = dict(tree.ops[row].attributes) | (resource if row == 0 else {})
        table["attributes"][first + row] = _json(attributes | tree.attributes_of(row))


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op_cells(op: Op) -> tuple[object, ...]:
    attributes = dict(op.attributes)
    names = (_text(attributes.get(key)) for key in (attr.OP_TYPE, attr.OP_NAME, attr.DEVICE))
    fallback = attributes.get(attr.OP_FALLBACK)
    fallback = fallback if isinstance(fallback, bool) else None
    return op.tier.value, op.name, *names, fallback, op.timing.value, _json(attributes)


def _text(value: Value | None) -> str | None:
    return None if value in (None, "") else str(value)


def _json(attributes: dict[str, Any]) -> str:
    return orjson.dumps(attributes).decode()


class TableEncoder:
    def __init__(self, title: str, serialise: Callable[[Columns], bytes]) -> None:
        self._title, self._serialise, self._table = title, serialise, empty_table()

    def add(self, trace: PlacedTrace) -> Iterator[Batch]:
        append_rows(self._table, trace, self._title)
        if len(self._table["span"]) >= _BATCH_ROWS:
            yield from self.flush()

    def flush(self) -> Iterator[Batch]:
        table, self._table = self._table, empty_table()
        if rows := len(table["span"]):
            yield Batch(self._serialise(table), rows)

    def memo(self) -> None:
        return None


class _EmptyCell(int):
    """A cell that `csv` writes as nothing.

    It would quote None, which polars reads as empty text.
    """

    def __str__(self) -> str:
        return ""


def as_csv(table: Columns) -> bytes:
    """Encode a table as CSV without the header.

    An apostrophe goes before each cell that a spreadsheet would run or change. All text is quoted,
    since a spreadsheet may also split at a tab, or at the semicolons in LiteRT's fused names.
    """
    columns, text = [], io.StringIO()
    for name, cells in table.items():
        written: dict[object, object] = {None: _EmptyCell()}
        if needs_mark := _NEEDS_MARK.get(name):
            written |= {cell: f"'{cell}" for cell in set(cells) if cell and needs_mark(cell)}
        columns.append(map(written.get, cells, cells))
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns, strict=True))
    return text.getvalue().encode()


def as_arrow(table: Columns) -> bytes:
    """Encode a table as an Arrow record batch, for `ParquetFile.write`."""
    import pyarrow

    return bytes(
        pyarrow.RecordBatch.from_pydict(table, pyarrow.schema(COLUMNS.items())).serialize()
    )


class ParquetFile(io.BufferedIOBase):
    """Gathers batches into row groups, since a file for each inference would give tiny ones."""

    def __init__(self, file: IO[bytes] | io.BufferedIOBase) -> None:
        import pyarrow.parquet

        self._arrow, self._schema = pyarrow, pyarrow.schema(COLUMNS.items())
        self._writer = pyarrow.parquet.ParquetWriter(file, self._schema, compression="zstd")
        self._batches: list[pyarrow.RecordBatch] = []
        self._rows = 0

    def write(self, body: Any) -> int:
        self._batches.append(self._arrow.ipc.read_record_batch(body, self._schema))
        self._rows += self._batches[-1].num_rows
        if self._rows >= _ROW_GROUP_ROWS:
            self._write_row_group()
        return len(body)

    def close(self) -> None:
        if self._batches:
            self._write_row_group()
        self._writer.close()
        super().close()

    def _write_row_group(self) -> None:
        self._writer.write_table(self._arrow.Table.from_batches(self._batches).combine_chunks())
        self._batches, self._rows = [], 0
