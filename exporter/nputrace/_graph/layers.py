"""A model as a graph of layers, whatever kind of file it came from. It holds no weights."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple
from zlib import crc32

Dimensions = tuple[int, ...]
#: The shapes of some of a model's inputs, by name, and of tensors that do not follow from them.
InputShapes = tuple[tuple[str, Dimensions], ...]

MATRIX_PRODUCT = "matrix product"


class Tensor(NamedTuple):
    dimensions: Dimensions
    bits: int
    is_float: bool

    @property
    def elements(self) -> int:
        return prod(self.dimensions)


class Layer(NamedTuple):
    name: str
    type: str
    #: The names of tensors. An optional input that was left out is empty.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Whether it is a convolution or a matrix product, or might hold one, as a loop does.
    is_product: bool
    #: The module that holds it, such as `layer1.0/conv1`, where its name does not say.
    module: str = ""

    @property
    def path(self) -> str:
        return f"{self.module}/{self.name}" if self.module else self.name


class Product(NamedTuple):
    """The work and geometry of a convolution or a matrix product, for given input shapes."""

    macs: int
    kind: str
    #: How many channels go in, and how many come out.
    channels: tuple[int, int] | None = None
    #: Such as "3x3, stride 2".
    window: str = ""


class Sizes(NamedTuple):
    """A model's tensor shapes and its layers' work for given input shapes, as far as known."""

    tensors: Mapping[str, Tensor]
    #: By the layer's position.
    products: Mapping[int, Product]


class Graph:
    """A model's layers in an order in which they can run. Each is referred to by its position."""

    def __init__(
        self,
        layers: Sequence[Layer],
        inputs: Mapping[str, tuple[int | str, ...]],
        outputs: Iterable[str],
        sizes: Callable[[InputShapes], Sizes],
        aliases: Mapping[str, int] | None = None,
        is_numbered: bool = False,
    ) -> None:
        """Index the layers by their names, and by the tensors that they read and write.

        `inputs` has the declared input shapes, with a string for each dynamic dimension. `sizes` is
        a function that computes all tensors' shapes from those of the inputs. `aliases` maps
        further names to layers.
        """
        counts = Counter(layer.name for layer in layers)
        self.layers = [
            layer if counts[layer.name] == 1 else layer._replace(name=f"{layer.name}#{n}")
            for n, layer in enumerate(layers)
        ]
        self.inputs, self.outputs = inputs, frozenset(outputs)
        #: Whether the positions that profilers print are those of this kind of file.
        self.is_numbered = is_numbered
        #: The same for two files that have the same layers.
        self.id = f"{crc32(repr([layer[:2] for layer in layers]).encode()):08x}"
        self.sizes = lru_cache(maxsize=8)(sizes)
        self.writer = {name: n for n, layer in enumerate(layers) for name in layer.outputs if name}
        #: The layers that a name can stand for: the layer of that name, then a tensor's writer.
        self.named: dict[str, list[int]] = defaultdict(list)
        names = {layer.name: n for n, layer in enumerate(self.layers)}
        for name, n in (*names.items(), *self.writer.items(), *(aliases or {}).items()):
            self.named[name].append(n)
        # Converters that write C, as Qualcomm's does, make an identifier of each name.
        identifiers = defaultdict(list)
        for name in self.named:
            identifiers[re.sub(r"\W", "_", name)].append(name)
        for identifier, (name, *others) in identifiers.items():
            if not others:
                self.named[identifier] = self.named[name]
        self.readers: dict[str, list[int]] = defaultdict(list)
        #: The layers that depend only on weights and shapes, which a compiler can work out.
        self.foldable: set[int] = set()
        varying = set(inputs)
        for n, layer in enumerate(layers):
            for name in filter(None, layer.inputs):
                self.readers[name].append(n)
            if layer.type.lower() in ("shape", "size") or varying.isdisjoint(layer.inputs):
                self.foldable.add(n)
            else:
                varying.update(filter(None, layer.outputs))
        #: The products that every inference has to compute.
        self.products = [
            n for n, layer in enumerate(layers) if layer.is_product and n not in self.foldable
        ]
        #: For each layer, the layers that write its inputs, and those that read its outputs.
        self.before = [[self.writer[t] for t in one.inputs if t in self.writer] for one in layers]
        self.after = [[n for t in one.outputs for n in self.readers.get(t, ())] for one in layers]

    def label(self, layers: Sequence[int]) -> str:
        """Return one name for the layers of a fused op.

        If all are in one module, it is the first layer's path. Otherwise it is a range such as
        `/head/a to b`, so that reports count the op under `/head`, and not under one of its
        submodules.
        """
        paths = [self.layers[n].path for n in layers]
        if len({path.rpartition("/")[0] for path in paths}) == 1:
            return paths[0]
        common = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071
        first, last = (paths[n].removeprefix(common).lstrip("/").split("/")[0] for n in (0, -1))
        return f"{common}/{first} to {last}"


def convolution(
    macs: int,
    channels: tuple[int, int],
    groups: int,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Product:
    is_depthwise = 1 < groups == channels[0]
    window = ["x".join(map(str, kernel))]
    for name, steps in (("stride", strides), ("dilation", dilations)):
        if max(steps, default=1) > 1:
            window.append(f"{name} {max(steps)}")
    if groups > 1 and not is_depthwise:
        window.append(f"{groups} groups")
    kind = "depthwise convolution" if is_depthwise else "convolution"
    return Product(macs, kind, channels, ", ".join(window))


def matrix_product(output: Dimensions, depth: int) -> Product:
    """Return the work of a matrix product whose output elements each sum `depth` terms."""
    return Product(prod(output) * depth, MATRIX_PRODUCT, (depth, output[-1] if output else 1))
