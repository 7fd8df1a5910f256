"""Put each op's layers and work on its span. No time, id or other attribute changes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from nputrace._analysis.inference.op_traits import dimensions
from nputrace._analysis.inference.roles import (
    PART_SPANS,
    facts,
    is_type_total,
    roles_of,
)
from nputrace._graph import work
from nputrace._graph.anchors import ProfiledOp
from nputrace._graph.files import GraphError
from nputrace._graph.join import Assignment, join
from nputrace._graph.layers import Graph
from nputrace._graph.op_types import bits_of
from nputrace._model import attributes as attr
from nputrace._model.hints import FormatHints
from nputrace._model.records import Basis, Op, Tier, Value, shared_op
from nputrace._model.shapes import Shape, memoised, shared_shape
from nputrace._model.traces import PlacedTrace

#: A type ends a kernel's name, or begins a tensor's shape.
_PRECISION = re.compile(
    r"(?:^|_)(?:b?f|fp|i|u|u?int|b?float|point_)\d{1,2}$|^b?float\d*(?=\[)", re.IGNORECASE
)


class _Joined(NamedTuple):
    #: The rows of each op. It has several only where a capture marks no inferences.
    rows: list[list[int]]
    assignments: list[Assignment | None]


def has_ops(trace: PlacedTrace) -> bool:
    """Decide whether a trace has ops or figures that can be compared with a model file."""
    shape = trace.tree.shape
    ops = (shape.ops[row] for row in _op_rows(shape, trace.hints))
    return any(op.tier is Tier.OP or attr.OP_NAME in facts(op) for op in ops)


def add_work(trace: PlacedTrace, graph: Graph, file_name: str) -> None:
    """Add the attributes that a graph gives, or raise `GraphError` if it is another model's."""
    tree, hints, about = trace.tree, trace.hints, trace.about
    is_cut = trace.error or about.get(attr.BASIS) == Basis.FRAGMENT or len(tree) >= PART_SPANS
    is_whole = not (is_cut or hints.abridged_tables or hints.partial_detail)
    names = hints.traits.input_shape, hints.traits.output_shape
    columns = tuple(tuple(tree.column(name)) if name else () for name in names)
    stated = str(about.get(attr.INPUT_SHAPES, ""))
    is_synthetic = bool(about.get(attr.INFERENCE_SYNTHETIC))
    shape, macs = _with_work(tree.shape, graph, hints, is_whole, is_synthetic, columns, stated)
    trace.tree = replace(tree, shape=shape)
    trace.tree.annotate({attr.GRAPH: file_name, attr.GRAPH_ID: graph.id})
    if macs is not None:
        trace.tree.annotate({attr.MACS: macs})


@memoised
def _op_rows(shape: Shape, hints: FormatHints) -> list[int]:
    """Return the rows of the outermost ops, and of the partitions that list no ops."""
    rows, operators = [], roles_of(shape).operator_of
    for row, (op, parent) in enumerate(zip(shape.ops, shape.parents, strict=True)):
        if op.tier is Tier.SUBGRAPH and row not in shape.children:
            rows.append(row)
        elif row in operators and shape.ops[parent].tier is not Tier.OP:
            is_numbered = hints.naming.position_attribute in facts(op)
            rows += [row] if is_numbered or not is_type_total(op) else []
    return rows


@memoised
def _joined(
    shape: Shape, graph: Graph, hints: FormatHints, is_whole: bool, is_synthetic: bool
) -> _Joined | GraphError:
    rows: dict[object, list[int]] = {}
    for row in _op_rows(shape, hints):
        rows.setdefault(shape.ops[row] if is_synthetic else row, []).append(row)
    ops = [_profiled(shape.ops[first], hints) for first, *_ in rows.values()]
    try:
        return _Joined([*rows.values()], join(graph, ops, hints.naming, is_whole))
    except GraphError as error:
        return GraphError(error.cause, error.remedy)


def _profiled(op: Op, hints: FormatHints) -> ProfiledOp:
    given, naming = facts(op), hints.naming
    if op.tier is Tier.SUBGRAPH:
        return ProfiledOp(str(given.get(attr.OP_NAME, "")), "", is_partition=True)
    op_type = str(given.get(attr.OP_TYPE, ""))
    positions = _several(given.get(naming.position_attribute or ""))
    types = _several(given.get(attr.OP_FUSED)) if len(positions) > 1 else (op_type,)
    numbers = tuple(position for position in positions if isinstance(position, int))
    name = str(given.get(attr.OP_NAME, "" if op_type else op.name))
    return ProfiledOp(name, op_type, numbers, tuple(map(str, types)))


def _several(value: Value | None) -> Sequence[Value]:
    return () if value is None else value if isinstance(value, tuple) else (value,)


@lru_cache(maxsize=16)
def _with_work(
    shape: Shape,
    graph: Graph,
    hints: FormatHints,
    is_whole: bool,
    is_synthetic: bool,
    columns: tuple[tuple[Value | None, ...], ...],
    stated: str,
) -> tuple[Shape, int | None]:
    """Return the shape with its ops' new attributes, and the whole model's multiply-accumulates."""
    joined = _joined(shape, graph, hints, is_whole, is_synthetic)
    if isinstance(joined, GraphError):
        raise GraphError(joined.cause, joined.remedy)

    def observed_in(row: int) -> work.Observed:
        given, names = facts(shape.ops[row]), (hints.traits.input_shape, hints.traits.output_shape)
        inputs, outputs = (
            dimensions((column[row] if column else None) or given.get(name or ""))
            for name, column in zip(names, columns, strict=True)
        )
        typed = hints.naming.precision_attribute or ""
        column = columns[names.index(typed)] if typed in names else ()
        values = _several((column[row] if column else None) or given.get(typed))
        precision = _PRECISION.search(str(values[0])) if values else None
        return work.Observed(inputs, outputs, bits_of(precision[0]) if precision else 0)

    observed, assignments = [observed_in(rows[0]) for rows in joined.rows], joined.assignments
    inputs = work.input_shapes(graph, assignments, observed, work.stated_shapes(graph, stated))
    sizes, ops = graph.sizes(inputs), list(shape.ops)
    if hints.naming.keeps_shapes and work.model_macs(graph, sizes) is None:
        # Some shapes depend on the data, as the length of synthesised speech does.
        names = (str(facts(ops[rows[0]]).get(attr.OP_NAME)) for rows in joined.rows)
        sizes = graph.sizes((*inputs, *work.output_shapes(graph, names, observed)))
    counts = work.work_of_ops(graph, sizes, assignments, observed, hints.naming)
    for rows, assignment, counted in zip(joined.rows, assignments, counts, strict=True):
        if assignment is not None:
            op = ops[rows[0]]
            attributes = facts(op) | dict(_attributes(graph, assignment, counted))
            op = shared_op(
                op.name,
                op.tier,
                op.timing,
                lane=op.lane,
                schedule=op.schedule,
                attributes=attributes,
            )
            for row in rows:
                ops[row] = op
    return shared_shape(ops, shape.parents), work.model_macs(graph, sizes)


def _attributes(
    graph: Graph, assignment: Assignment, counted: work.OpWork
) -> Iterator[tuple[str, Value]]:
    names = tuple(graph.layers[n].name for n in assignment.layers)
    product = counted.product
    given: dict[str, Value | None] = {
        attr.OP_PART_OF if assignment.is_partial else attr.OP_LAYERS: names,
        attr.OP_MAIN_LAYER: assignment.label,
        attr.OP_MACS: counted.macs,
        attr.OP_BYTES: counted.bytes,
        attr.OP_KIND: product and product.kind,
        attr.OP_CHANNELS: product and product.channels,
        attr.OP_WINDOW: (product and product.window) or None,
    }
    return ((name, value) for name, value in given.items() if value is not None)
