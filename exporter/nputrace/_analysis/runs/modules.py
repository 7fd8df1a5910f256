"""Sum ops' times by module, using the paths in their names, such as `encoder/layer.3/query`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, repeat
from operator import add
from typing import NamedTuple

from nputrace._analysis.inference.roles import Path
from nputrace._model.hints import is_weighted_layer

#: Before the path may come a type ("Conv:"), a prefix ("before_") or brackets ("fused("), and after
#: it more paths that were fused.
_PATH = re.compile(r"(?:\w+:(?!:)|\w+_(?=/)|(?:\w+\()+)?\[?([\w./-]*)/([\w.-]+)")
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,9})(\D*)")
_MOST_DEPTH = 16
NO_MODULE = "(no module)"

#: An op's name, type and figures. An op that is named by its main layer needs no type.
NamedFigures = tuple[str | None, str | None, Sequence[float]]


class Module(NamedTuple):
    path: Path
    #: How many repeated blocks it is the sum of.
    blocks: int
    #: The sums of its ops' figures, and of those in the modules inside it.
    sums: Sequence[float]


@dataclass(slots=True)
class _Node:
    sums: Sequence[float] = ()
    children: dict[str, "_Node"] = field(default_factory=dict)
    has_ops: bool = False
    blocks: int = 1

    def add(self, figures: Sequence[float]) -> None:
        self.sums = list(map(add, self.sums or repeat(0), figures))

    def absorb(self, other: "_Node") -> None:
        self.add(other.sums)
        self.has_ops |= other.has_ops
        for name, child in other.children.items():
            self.children.setdefault(name, _Node()).absorb(child)


def _modules_of(name: str, op_type: str | None) -> list[str]:
    """Return the path of modules that hold an op, outermost first, from the op's name.

    A convolution or matrix product that was fused with its activation is often named after the
    activation. The last module of its path is then dropped, since it holds only the activation.
    """
    if not (match := _PATH.match(name)):
        return []
    path = list(filter(None, match[1].split("/")))
    if (
        path
        and is_weighted_layer(op_type or "")
        and not is_weighted_layer(f"{path[-1]}/{match[2]}")
    ):
        path.pop()
    return path[:_MOST_DEPTH]


def module_tree(ops: Iterable[NamedFigures], sum_repeated: bool) -> list[Module]:
    """Sum ops' figures by module, and return the modules with each parent before its children.

    Siblings are sorted by their first figure, the largest first. The list is empty unless most ops
    have a module path in their names.
    """
    root, loose, count, placed = _Node(), _Node(), 0, 0
    for name, op_type, figures in ops:
        path, node = _modules_of(name or "", op_type), root
        for part in path:
            node = node.children.setdefault(part, _Node())
            node.add(figures)
        if not path:
            loose.add(figures)
        node.has_ops, count, placed = True, count + 1, placed + bool(path)
    if placed * 2 <= count:
        return []
    if loose.sums:
        root.children[NO_MODULE] = loose
    return list(_flattened(root, (), sum_repeated))


def _flattened(parent: _Node, path: Path, sum_repeated: bool) -> Iterator[Module]:
    children = _children(parent, sum_repeated)
    for name, node in sorted(children.items(), key=lambda child: -abs(child[1].sums[0])):
        blocks = node.blocks
        # A module that only holds another is one row with it.
        while not node.has_ops and len(inner := _children(node, sum_repeated)) == 1:
            [(inner_name, node)] = inner.items()
            name, blocks = f"{name}/{inner_name}", blocks * node.blocks
        yield Module((*path, name), blocks, node.sums)
        yield from _flattened(node, (*path, name), sum_repeated)


def _children(parent: _Node, sum_repeated: bool) -> dict[str, _Node]:
    """Return a module's children. With `sum_repeated`, numbered copies of a block become one.

    For example, `layer.0` to `layer.5` become `layer.{0-5}` if all have the same submodules.
    """
    if not sum_repeated:
        return parent.children
    children, repeats = {}, defaultdict(list)
    for name, node in parent.children.items():
        if match := _LAST_NUMBER.fullmatch(name):
            repeats[match[1], match[3], frozenset(node.children)].append((int(match[2]), name))
        else:
            children[name] = node
    for (prefix, suffix, _), blocks in repeats.items():
        numbers = _ranges(sorted(number for number, _ in blocks))
        name = f"{prefix}{{{numbers}}}{suffix}" if len(blocks) > 1 else blocks[0][1]
        total = children[name] = _Node(blocks=len(blocks))
        for _, block in blocks:
            total.absorb(parent.children[block])
    return children


def _ranges(numbers: list[int]) -> str:
    """Format rising numbers as ranges, such as "0-5,8"."""
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{r[0][1]}-{r[-1][1]}" if len(r) > 1 else str(r[0][1]) for r in runs)
