"""Read an op's *traits* from its attributes: its device, kernel, data type and tensor shape."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from math import prod
from typing import NamedTuple

from nputrace._analysis.inference.attribution import Times
from nputrace._analysis.inference.roles import (
    Roles,
    facts,
    type_of,
)
from nputrace._model import attributes as attr
from nputrace._model.hints import FormatHints, TraitAttributes, is_weighted_layer, matches
from nputrace._model.records import OP_CACHE_SIZE, Tier, Value
from nputrace._model.shapes import memoised

#: Between two tensors in one cell: "(1,3),(3)" or "1,3;3".
_TENSOR_END = re.compile(r"(?<=[)\]]) *,|;")
#: A size, but not the bits of a type, as in "int64[1, 128]".
_DIMENSION = re.compile(r"(?<![\w.])\d{1,12}\b")
_MOST_TENSORS, _MOST_KERNELS = 3, 2
#: The types of arguments that hold no data.
_NO_TENSOR = ("", "Scalar", "ScalarList", "GenericList")
#: The model's input is that of the first of so many ops that has a shape.
_FIRST_OPS = 4
#: An embedding is among so many, after those that prepare the masks and the positions.
_EARLY_OPS = 100
#: These ops take their table of weights first, and then the indices.
_LOOKUP = re.compile("gather|embedding", re.IGNORECASE)


class Traits(NamedTuple):
    """An op's device, kernel, data type and shape. Each is None where the capture does not say."""

    device: str | None = None
    kernel: str | None = None
    data_type: str | None = None
    shape: str | None = None

    def shared_with(self, other: "Traits") -> "Traits":
        """Return the traits that both have in common, with None for those that differ."""
        if self == other:
            return self
        shared = Traits._make(a if a == b else None for a, b in zip(self, other, strict=True))
        if not shared.device and attr.device_kind(self.device) == attr.device_kind(other.device):
            return shared._replace(device=attr.device_kind(self.device) or None)
        return shared


def traits_of(times: Times, names: TraitAttributes, rows: Sequence[int]) -> Iterator[Traits]:
    """Yield the traits of the operators in these rows.

    An op's shape is that of its output, or else of its input.
    """
    roles, devices = times.roles, devices_by_row(times.roles, names.device)
    stated = names.kernel, names.data_type, names.output_shape, names.input_shape
    kernels, columns = _kernels(roles), [times.tree.column(name) for name in set(stated) if name]
    # A long trace calls the same few ops in the same few ways, so each way is worked out once.
    ways, known = list(zip(roles.ops, devices, kernels, *columns, strict=True)), {}
    for row in rows:
        if (way := ways[row]) not in known:
            kernel, data_type, output, inputs = (times.value(row, name) for name in stated)
            known[way] = Traits(
                devices[row],
                str(kernel or kernels[row]) or None,
                _data_type(data_type),
                _shape(output or inputs),
            )
        yield known[way]


@memoised
def _kernels(roles: Roles) -> list[str]:
    """Return, for each op's row, the names of the first two kernels inside it, joined by commas."""
    names = [""] * len(roles.ops)
    for row, inner in roles.nested.items():
        parts = (roles.ops[part].name for part in inner if roles.operator_of[part] == row)
        names[row] = ", ".join(list(dict.fromkeys(parts))[:_MOST_KERNELS])
    return names


@memoised
def devices_by_row(roles: Roles, attribute: str) -> list[str | None]:
    """Return the device that each span ran on. A span that names none has its parent's.

    A device that is only a number, such as "0", counts as not named.
    """
    devices: list[str | None] = []
    for op, parent in zip(roles.ops, roles.parents, strict=True):
        device = facts(op).get(attribute)
        if op.tier is Tier.CORE and not device:
            device = facts(op).get(attr.CORE_ID)
        is_name = isinstance(device, str) and device and not device.isdigit()
        devices.append(str(device) if is_name else devices[parent] if devices else None)
    return devices


def is_cpu(device: str) -> bool:
    return "cpu" in device.lower()


def input_shape(times: Times, hints: FormatHints, rows: Sequence[int]) -> str:
    """Guess the shape of the model's input from its first ops, since profilers do not record it.

    If the model begins with an embedding, it is the shape of the tokens that are looked up.
    Otherwise it is that of the first op's first input, as its other inputs are mostly weights.
    """
    name, ops = hints.traits.input_shape, times.roles.ops
    if not (name and rows) or (hints.first_op and not matches(hints.first_op, ops[rows[0]].name)):
        return ""

    def inputs(row: int) -> list[str]:
        return (_shape(times.value(row, name)) or "").split(", ")

    for row in takewhile(lambda row: not is_weighted_layer(type_of(ops[row])), rows[:_EARLY_OPS]):
        if _LOOKUP.search(type_of(ops[row])):
            table, *indices = inputs(row)
            if indices and table.count("x") == 1:
                return indices[0]
    return next(filter(None, (inputs(row)[0] for row in rows[:_FIRST_OPS])), "")


def elements(shape: str) -> int:
    return prod(map(int, shape.split("x"))) if shape else 0


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def dimensions(value: Value | None) -> tuple[tuple[int, ...], ...]:
    """Return the shape of each tensor that an attribute lists."""
    return tuple(tuple(map(int, _DIMENSION.findall(tensor))) for tensor in _tensors(value))


def _tensors(value: Value | None) -> list[str]:
    cells = value if isinstance(value, tuple) else () if value is None else (value,)
    return [tensor.strip() for cell in cells for tensor in _TENSOR_END.split(str(cell))]


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _shape(value: Value | None) -> str | None:
    """Format tensors' shapes, as in "1x128x384, 384". Scalars are left out."""
    shapes = ("x".join(_DIMENSION.findall(tensor)[:16]) for tensor in _tensors(value))
    return ", ".join(list(dict.fromkeys(filter(None, shapes)))[:_MOST_TENSORS]) or None


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _data_type(value: Value | None) -> str | None:
    """Format an op's tensor types, as in "float+int8".

    Return None if one of them is a `TensorList`, since the types inside that are unknown.
    """
    types = [tensor.partition("[")[0] for tensor in _tensors(value)]
    if "TensorList" in types:
        return None
    return (
        "+".join(list(dict.fromkeys(t for t in types if t not in _NO_TENSOR))[:_MOST_TENSORS])
        or None
    )
