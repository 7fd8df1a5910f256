"""How an op ran: on which device, with which kernel, data type and shape."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from nputrace._analysis.shape import Shape, facts, once_per_shape, type_of
from nputrace._analysis.times import Times
from nputrace._model import attributes as attr
from nputrace._model.hints import TraitAttributes
from nputrace._model.records import OP_CACHE_SIZE, Tier, Value

#: Between two tensors in one cell: "(1,3),(3)" or "1,3;3".
_TENSOR_END = re.compile(r"(?<=[)\]]) *,|;")
#: A size, but not the bits of a type, as in "int64[1, 128]".
_DIMENSION = re.compile(r"(?<![\w.])\d{1,12}\b")
_MOST_TENSORS, _MOST_KERNELS = 3, 2
#: The model's input is that of the first of so many ops that has a shape.
_FIRST_OPS = 4
#: These ops take their table of weights first, and then the indices.
_LOOKUP = re.compile("gather|embedding", re.IGNORECASE)


class Traits(NamedTuple):
    """Each is None where the capture does not say."""

    device: str | None = None
    kernel: str | None = None
    data_type: str | None = None
    shape: str | None = None


def traits_of(times: Times, names: TraitAttributes, rows: Sequence[int]) -> Iterator[Traits]:
    """Of the operators in these rows. An op's shape is that of its output, or else of its input."""
    shape, devices = times.shape, devices_by_row(times.shape, names.device)
    for row in rows:
        parts = (part for part in shape.nested.get(row, ()) if shape.operator_of[part] == row)
        kernels = list(dict.fromkeys(shape.ops[part].name for part in parts))[:_MOST_KERNELS]
        yield Traits(
            devices[row],
            str(times.value(row, names.kernel) or ", ".join(kernels)) or None,
            _data_type(times.value(row, names.data_type)),
            _shape(times.value(row, names.output_shape) or times.value(row, names.input_shape)),
        )


@once_per_shape
def devices_by_row(shape: Shape, attribute: str) -> list[str | None]:
    """A span runs where its parent does. A device's number says less than the kind of its core."""
    devices: list[str | None] = []
    for op, parent in zip(shape.ops, shape.parents, strict=True):
        device = facts(op).get(attribute)
        if op.tier is Tier.CORE and not device:
            device = facts(op).get(attr.CORE_ID)
        is_name = isinstance(device, str) and device and not device.isdigit()
        devices.append(str(device) if is_name else devices[parent] if devices else None)
    return devices


def is_cpu(device: str) -> bool:
    return "cpu" in device.lower()


def input_shape(times: Times, names: TraitAttributes, rows: Sequence[int]) -> str:
    """Profilers do not name a model's inputs, so its first op's first input stands in for them.

    The op's other inputs are mostly weights, which would make a wider model seem a longer input.
    """
    for row in rows[:_FIRST_OPS] if names.input_shape else ():
        if shapes := _shape(times.value(row, names.input_shape)):
            tensors = shapes.split(", ")
            is_lookup = len(tensors) > 1 and _LOOKUP.search(type_of(times.shape.ops[row]))
            return tensors[1 if is_lookup else 0]
    return ""


def elements(shape: str) -> int:
    return prod(map(int, shape.split("x"))) if shape else 0


def _tensors(value: Value | None) -> list[str]:
    cells = value if isinstance(value, tuple) else () if value is None else (value,)
    return [tensor.strip() for cell in cells for tensor in _TENSOR_END.split(str(cell))]


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _shape(value: Value | None) -> str | None:
    """Such as "1x128x384, 384". Scalars are left out."""
    shapes = ("x".join(_DIMENSION.findall(tensor)[:16]) for tensor in _tensors(value))
    return ", ".join(list(dict.fromkeys(filter(None, shapes)))[:_MOST_TENSORS]) or None


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _data_type(value: Value | None) -> str | None:
    """Such as "float+int8", for inputs of several types."""
    types = (tensor.partition("[")[0] for tensor in _tensors(value))
    return "+".join(list(dict.fromkeys(filter(None, types)))[:_MOST_TENSORS]) or None
