"""Ids, keys and digests. All are stored formats: docs/development/identity.md has the rules.

Each is a hash of what a file says, so reading the file again gives the same one. None depends on
the names of our classes, or on whether a reader gave its spans as a list or as columns.
"""

import hashlib
from array import array
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, count, repeat
from operator import is_not

import orjson

from nputrace._model.columns import Picker, picker
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Link,
    Op,
    RawSpan,
    Record,
    Tier,
)
from nputrace._model.shapes import Shape, memoised
from nputrace._model.trees import RowAttributes, Tree, flatten

#: The version of `record_digest`. Version 1 had no prefix.
VERSION = 2


class Named:
    """Values that are hashed as the text `Name(a=1, b=2)`, because released ids were."""

    def __init__(self, name: str, /, **values: object) -> None:
        self._text = f"{name}({', '.join(f'{key}={value!a}' for key, value in values.items())})"

    def __repr__(self) -> str:
        return self._text


def _hash(content: tuple[object, ...], size: int) -> bytes:
    """Hash the text of some values.

    They must be built-in types or `Named`, whose text never changes.
    """
    return hashlib.blake2b(ascii(content).encode(), digest_size=size).digest()


def trace_ids(*identity: object) -> tuple[bytes, int]:
    """Derive a trace id and its first span id. The other span ids count up from that one."""
    if Link in map(type, identity):
        identity = tuple(
            Named("Link", trace_id=part.trace_id, span_id=part.span_id)
            if isinstance(part, Link)
            else part
            for part in identity
        )
    hashed = _hash(identity, 24)
    # 62 bits and never zero, which leaves room to count without wrapping.
    return hashed[:16], (int.from_bytes(hashed[16:]) >> 2) + 1


def capture_id(*identity: object) -> str:
    return _hash(identity, 8).hex()


def digest(*content: object) -> str:
    """Hash plain values into a short text, such as the key of a record that has no timestamp."""
    return _hash(content, 12).hex()


def digest_of_numbers(numbers: Iterable[int]) -> str:
    return hashlib.blake2b(array("q", numbers), digest_size=12).hexdigest()


def digest_of_times(root: RawSpan, no_starts_below: Iterable[Tier] = ()) -> str:
    """Hash every start and duration, depth first.

    Some formats' released keys leave out the starts of ops whose parent has one of these tiers.
    """
    tree = flatten(root)
    pick = _hashed_times(tree.shape, *no_starts_below)
    return digest_of_numbers(pick([*tree.starts_ns, *tree.durations_ns]))


@memoised
def _hashed_times(shape: Shape, *no_starts_below: Tier) -> Picker:
    """Pick the times that are hashed, from the starts followed by the durations."""
    positions, ops = [], shape.ops
    for row, parent in enumerate(shape.parents):
        if not (row and ops[row].tier is Tier.OP and ops[parent].tier in no_starts_below):
            positions.append(row)
        positions.append(len(ops) + row)
    return picker(positions)


def record_digest(record: Record, reader: str = "") -> str:
    """Hash all that a record says, apart from its position in the file.

    `reader` names the release and the settings that read it: see `comparable`. Rows are numbered
    from the first below the root.
    """
    root, tree = record.root, flatten(record.root)
    own = root.start_ns, root.duration_ns, sorted(tree.about.items())
    times = tree.starts_ns[1:], tree.durations_ns[1:]
    content = record.error, record.model, _op_digest(root.op), own, _shape_digest(tree.shape), times
    return f"{VERSION}.{reader}:{_digest_of_json(content, _attribute_digests(tree))}"


def comparable(stored_digest: str, current_digest: str) -> bool:
    """Whether two digests were made by the same release and settings.

    Only then does a difference between them prove that the file has changed.
    """
    return stored_digest.partition(":")[0] == current_digest.partition(":")[0]


@memoised
def _shape_digest(shape: Shape) -> str:
    parents = [parent - 1 for parent in shape.parents[1:]]
    known = (list(map(bool, flags[1:])) for flags in (shape.has_start, shape.has_duration))
    return _digest_of_json(list(map(_op_digest, shape.ops[1:])), parents, *known)


def _attribute_digests(tree: Tree) -> list[tuple[str, str]]:
    """Hash each attribute's values below the root, together with the rows that have it."""
    digests = dict(_row_attribute_digests(tree.attributes))
    for name in tree.counters:
        values = tree.column(name)[1:]
        present = list(map(is_not, values, repeat(None)))
        if rows := list(compress(count(), present)):
            digests[name] = _digest_of_json(rows, list(compress(values, present)))
    return sorted(digests.items())


@memoised
def _row_attribute_digests(attributes: RowAttributes) -> dict[str, str]:
    return {
        name: _digest_of_json([row - 1 for row in values], list(values.values()))
        for name, values in attributes.by_name.items()
    }


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op_digest(op: Op) -> str:
    return _digest_of_json(op.name, op.tier.value, op.timing.value, op.lane, sorted(op.attributes))


def _digest_of_json(*content: object) -> str:
    try:
        text = orjson.dumps(content)
    except orjson.JSONEncodeError:  # an integer of over 64 bits, which the timeline refuses later
        text = ascii(content).encode()
    return hashlib.blake2b(text, digest_size=12).hexdigest()
