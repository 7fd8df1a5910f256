"""Read Vela's two CSV files, which together are one inference.

`MODEL_per-layer.csv` has the ops and no clock:

    Original Operator,NNG Operator,Target,Staging Usage,...,Op Cycles,...,Name
    Conv2D,Conv2D,NPU,288,...,604,...,stem/conv

`MODEL_summary_CONFIG.csv` has one row, with `network`, `core_clock` and `cycles_total`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nputrace._config import Settings
from nputrace._config.settings import CLOCKS_MHZ
from nputrace._formats.common.console_log import assign_key, warn_of_damaged_row
from nputrace._formats.ethosu.estimate import (
    PREFIX,
    Compilation,
    column_names,
    estimated_op,
    number,
    record_of,
)
from nputrace._input.limits import check_spans
from nputrace._input.siblings import nearest_siblings, sibling
from nputrace._input.source import Source, open_file
from nputrace._input.tables import PlainSchema, tables
from nputrace._input.values import cell_attributes
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record

_LAYERS_SUFFIX, _SUMMARY_INFIX = "_per-layer.csv", "_summary_"
#: One model may have been compiled for several systems, into one directory.
_MOST_SUMMARIES = 8
_LAYER_TEXT = {"original_operator", "nng_operator", "npu_op", "target", "name"}
_SUMMARY_TEXT = re.compile(r"experiment|network|.*_(?:configuration|config|mode|area)")


def read_layers(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    compilations = _layer_tables(source, diagnostics)
    if len(compilations) == 1:
        _add_summary_beside(source, compilations[0])
    yield from _records(compilations, settings, diagnostics)


def read_summary(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    compilations = _summaries(source, diagnostics)
    stem = source.path.name.rpartition(_SUMMARY_INFIX)[0] if source.path else ""
    if len(compilations) == 1 and stem and (path := sibling(source, stem + _LAYERS_SUFFIX)):
        [summary], listed = compilations, list[Compilation]()
        with suppress(OSError, CaptureError), open_file(path, source.others) as layers:
            listed = _layer_tables(layers, Diagnostics(""))
        if source.others.is_input(path):
            source.affects.append(path)
        if len(listed) == 1 and _agree(listed[0], summary):
            if source.others.is_input(path):
                cause = f"it is read with the layers of {path.name}"
                raise CaptureError(Code.COMPANION, cause, "give that file")
            source.companions.append(path)
            summary.ops, summary.omits_cpu_ops = listed[0].ops, listed[0].omits_cpu_ops
    yield from _records(compilations, settings, diagnostics)


def _records(
    compilations: list[Compilation], settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    for position, compiled in enumerate(compilations):
        if record := record_of(compiled, settings, diagnostics):
            yield assign_key(record, position, may_grow=position == len(compilations) - 1)


def _add_summary_beside(source: Source, compiled: Compilation) -> None:
    if not (source.path and source.path.name.endswith(_LAYERS_SUFFIX)):
        return
    compiled.model = source.path.name.removesuffix(_LAYERS_SUFFIX)
    start = compiled.model + _SUMMARY_INFIX
    near = nearest_siblings(source, rf"{_SUMMARY_INFIX}.*\.csv$", 2 * _MOST_SUMMARIES, start)
    paths: list[Path] = [path for path in near if path.name.startswith(start)]
    source.affects += filter(source.others.is_input, paths)
    for path in paths:
        with suppress(OSError, CaptureError), open_file(path, source.others) as other:
            summaries = _summaries(other, Diagnostics(""))
            if len(summaries) == 1 and _agree(compiled, summary := summaries[0]):
                compiled.model, compiled.clock_mhz = summary.model, summary.clock_mhz
                compiled.about, compiled.total_cycles = summary.about, summary.total_cycles
                source.companions.append(path)
                return


def _agree(layers: Compilation, summary: Compilation) -> bool:
    """Decide whether a layer table and a summary are of one compilation, by their total cycles."""
    return abs(layers.listed_cycles - (summary.total_cycles or 0)) <= len(layers.ops)


def _layer_tables(source: Source, diagnostics: Diagnostics) -> list[Compilation]:
    def recognise(headings: list[str]) -> PlainSchema | None:
        names = column_names(headings)
        if not {"nng_operator", "op_cycles", "name"} <= {*names}:
            return None
        numbers = [n for n, name in enumerate(names) if name not in _LAYER_TEXT]
        return PlainSchema(names, len(names) - 1, numbers)

    compilations: list[Compilation] = []
    for block, table in enumerate(tables(source, recognise, diagnostics, each_header=True)):
        if not compilations or compilations[-1].has_all_cycles:
            compilations.append(
                Compilation(table.line, omits_cpu_ops="target" not in table.schema.headings)
            )
        ops = compilations[-1].ops
        for row in table.rows:
            try:
                ops.append(estimated_op(table.schema.headings, row.cells, block))
            except (KeyError, ValueError):
                warn_of_damaged_row(diagnostics, row.line)
            check_spans(len(ops), "compile a smaller model", row.line)
    return compilations


def _summaries(source: Source, diagnostics: Diagnostics) -> list[Compilation]:
    def recognise(headings: list[str]) -> PlainSchema | None:
        headings = [heading.lower() for heading in headings]
        if not {"network", "core_clock", "cycles_total"} <= {*headings}:
            return None
        numbers = [n for n, name in enumerate(headings) if not _SUMMARY_TEXT.fullmatch(name)]
        return PlainSchema(headings, headings.index("cycles_total") + 1, numbers)

    compilations = []
    for table in tables(source, recognise, diagnostics):
        for row in table.rows:
            cells = dict(zip(table.schema.headings, row.cells, strict=True))
            try:
                mhz, cycles = number(cells["core_clock"]) / 1e6, number(cells["cycles_total"])
            except ValueError:
                warn_of_damaged_row(diagnostics, row.line)
                continue
            compiled = Compilation(row.line, model=cells.pop("network") or None)
            compiled.clock_mhz = mhz if CLOCKS_MHZ[0] <= mhz <= CLOCKS_MHZ[1] else None
            compiled.total_cycles, compiled.about = cycles, cell_attributes(PREFIX, cells.items())
            compilations.append(compiled)
    return compilations
