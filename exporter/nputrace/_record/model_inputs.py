"""Make a model's inputs from its signature, the user's shapes, and an `.npz` file."""

import re
import shlex
import zipfile
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy

Shapes = Mapping[str, Sequence[int]]

_BATCH = re.compile(r".*batch.*|n|b|unk__\d+", re.IGNORECASE)
_EXAMPLE_SIZE = 128


class InputError(Exception):
    """The model cannot run with the given shapes, inputs or device. The user must give others."""


class ModelInput(NamedTuple):
    name: str
    #: A free dimension is its name, or None. The whole is None if even the rank is unknown.
    dimensions: tuple[int | str | None, ...] | None
    #: As NumPy names it.
    type: str

    def __str__(self) -> str:
        sizes = ("?" if size is None else str(size) for size in self.dimensions or ())
        return f"{self.name} [{'...' if self.dimensions is None else ', '.join(sizes)}]"

    def key(self, axis: int) -> Hashable:
        """Return a key for a dynamic dimension. Dimensions with equal keys get the same size.

        It is the dimension's name. Unnamed ones share a key if their inputs' declared shapes are
        equal.
        """
        assert self.dimensions
        return self.dimensions[axis] or (self.dimensions, axis)


def make_inputs(signature: Sequence[ModelInput], shapes: Shapes, npz: str | None) -> dict[str, Any]:
    """Return an array for each of a model's inputs, from the `.npz` file or else made up.

    `shapes` maps an input's name to its shape, or a dynamic dimension's name to its size.
    """
    arrays = _load(npz, signature) if npz else {}
    given = {**shapes, **{name: array.shape for name, array in arrays.items()}}
    sizes: dict[Hashable, int] = {name: s[0] for name, s in shapes.items() if len(s) == 1}
    for one in signature:
        if one.name in given:
            sizes = _free_sizes(one, given[one.name]) | sizes
    random, inputs = numpy.random.default_rng(0), {}
    for one in signature:
        shape = given[one.name] if one.name in given else _shape(one, sizes)
        if shape is None:
            raise InputError(_missing_shapes(signature, given, sizes))
        try:
            if one.name not in arrays:
                inputs[one.name] = _values(numpy.dtype(one.type), shape, random)
            elif one.type == "str":
                inputs[one.name] = arrays[one.name].astype(str)
            else:
                inputs[one.name] = arrays[one.name].astype(one.type, casting="same_kind")
        except (TypeError, ValueError, MemoryError) as error:
            raise InputError(f"the input {one.name} ({one.type}) cannot be made: {error}") from None
    return inputs


def _load(npz: str, signature: Sequence[ModelInput]) -> dict[str, Any]:
    try:
        with numpy.load(npz) as file:
            arrays = dict(file)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        remedy = "write it with numpy.savez(FILE, NAME=array), without Python objects"
        raise InputError(f"{npz} cannot be read as an .npz; {remedy}") from None
    if unknown := arrays.keys() - {one.name for one in signature}:
        inputs = ", ".join(map(str, signature))
        raise InputError(f"{npz} has {min(unknown)}, but the model's inputs are {inputs}")
    return arrays


def _free_sizes(one: ModelInput, shape: Sequence[int]) -> dict[Hashable, int]:
    """Check a shape against the signature, and return the sizes of its free dimensions."""
    if one.dimensions is None:
        return {}
    pairs = list(zip(one.dimensions, shape, strict=False))
    if len(shape) != len(one.dimensions) or any(type(d) is int and d != n for d, n in pairs):
        raise InputError(f"the shape {_text(shape)} does not fit the input {one}")
    return {one.key(axis): n for axis, (d, n) in enumerate(pairs) if type(d) is not int}


def _shape(one: ModelInput, sizes: Mapping[Hashable, int], default: int = 0) -> list[int] | None:
    """Fill in an input's free dimensions from `sizes`, or with 1 for a batch, or with `default`.

    Return None if that leaves any unknown.
    """
    if one.dimensions is None:
        return [1, default] if default else None
    shape = []
    for axis, size in enumerate(one.dimensions):
        if not isinstance(size, int):
            is_first = axis == 0 and (len(one.dimensions) > 1 or not size)
            is_batch = is_first or _BATCH.fullmatch(size or "")
            if one.key(axis) not in sizes and not (is_batch or default):
                return None
            size = sizes.get(one.key(axis), 1 if is_batch else default)
        shape.append(size)
    return shape


def _missing_shapes(
    signature: Sequence[ModelInput], given: Shapes, sizes: dict[Hashable, int]
) -> str:
    """Return the error message for inputs whose shapes are unknown, with example `--shape` flags.

    An input is not named if its shape would follow from that of an earlier one.
    """
    inputs, flags = [], []
    for one in signature:
        if one.name not in given and _shape(one, sizes) is None:
            example = _shape(one, sizes, _EXAMPLE_SIZE) or []
            sizes = sizes | _free_sizes(one, example)
            inputs.append(str(one))
            flags.append(f"--shape {shlex.quote(f'{one.name}={_text(example)}')}")
    return f"the shape of {', '.join(inputs)} is free; give yours, as in {' '.join(flags)}"


def _values(kind: Any, shape: Sequence[int], random: numpy.random.Generator) -> Any:
    """Make up the values of an input.

    Floats and 8-bit integers are random. Wider integers are probably token ids or masks, so they
    are all 1, which is valid for both.
    """
    if kind.kind == "f":
        return numpy.asarray(random.random(shape), kind)
    if kind.kind in "iu" and kind.itemsize == 1:
        return numpy.asarray(random.integers(0, 128, shape), kind)
    return numpy.full(shape, "text") if kind.kind == "U" else numpy.ones(shape, kind)


def _text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "of a scalar"
