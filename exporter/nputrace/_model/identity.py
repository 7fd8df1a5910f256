"""Ids, keys and digests. All are stored formats: docs/development/identity.md has the rules.

Each is a hash of what a file says, so reading the file again gives the same one. None depends on
the names of our classes, or on whether spans are held as a list, as `Leaves` or in a template.
"""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, repeat
from operator import is_not

import orjson

from nputrace._model.records import (
    OP_CACHE_SIZE,
    Attributes,
    Column,
    Leaves,
    Link,
    Op,
    Record,
    Span,
    Tier,
)
from nputrace._model.templates import Picker, Template, TemplateSpans, once_per_template, picker

#: Of `record_digest`. Version 1 had no prefix.
VERSION = 2

_Sparse = tuple[list[int], list[object]]


class Named:
    """Values that are hashed as the text `Name(a=1, b=2)`, because released ids were."""

    def __init__(self, name: str, /, **values: object) -> None:
        self._text = f"{name}({', '.join(f'{key}={value!a}' for key, value in values.items())})"

    def __repr__(self) -> str:
        return self._text


def _hash(content: tuple[object, ...], size: int) -> bytes:
    """`content` must hold only built-in types and `Named`, whose text never changes."""
    return hashlib.blake2b(ascii(content).encode(), digest_size=size).digest()


def trace_ids(*identity: object) -> tuple[bytes, int]:
    """A trace id, and the first of its span ids, from which the others count up."""
    parts = (
        Named("Link", trace_id=part.trace_id, span_id=part.span_id)
        if isinstance(part, Link)
        else part
        for part in identity
    )
    hashed = _hash(tuple(parts), 24)
    # 62 bits and never zero, which leaves room to count without wrapping.
    return hashed[:16], (int.from_bytes(hashed[16:]) >> 2) + 1


def capture_id(*identity: object) -> str:
    return _hash(identity, 8).hex()


def digest(*content: object) -> str:
    """A short hash of plain values, for the key of a record that has no timestamp."""
    return _hash(content, 12).hex()


def digest_of_numbers(numbers: Iterable[int]) -> str:
    return hashlib.blake2b(array("q", numbers), digest_size=12).hexdigest()


def digest_of_times(root: Span, lengths_only_below: Container[Tier] = ()) -> str:
    """A hash of every start and length, depth first.

    Some formats' released keys leave out the starts of ops whose parent has one of these tiers.
    """
    times = [root.start_ns or 0, root.duration_ns or 0]
    if isinstance(spans := root.children, TemplateSpans):
        tiers = frozenset(tier for tier in Tier if tier in lengths_only_below)
        pick = _hashed_times(spans.template, root.op.tier, tiers)
        return digest_of_numbers([*times, *pick([*spans.starts_ns, *spans.durations_ns])])

    def add_children(parent: Span) -> None:
        no_starts = parent.op.tier in lengths_only_below
        if no_starts and isinstance(parent.children, Leaves):
            times.extend(parent.children.durations_ns)
            return
        for span in parent.children:
            if not (no_starts and span.op.tier is Tier.OP):
                times.append(span.start_ns or 0)
            times.append(span.duration_ns or 0)
            add_children(span)

    add_children(root)
    return digest_of_numbers(times)


@once_per_template
def _hashed_times(template: Template, root: Tier, lengths_only_below: frozenset[Tier]) -> Picker:
    """Which times `digest_of_times` takes, of the starts followed by the lengths."""
    positions, ops = [], template.ops
    for row, parent in enumerate(template.parents):
        no_starts = (ops[parent].tier if parent >= 0 else root) in lengths_only_below
        if not (no_starts and ops[row].tier is Tier.OP):
            positions.append(row)
        positions.append(len(ops) + row)
    return picker(positions)


def record_digest(record: Record, reader: str = "") -> str:
    """A hash of all that a record says but its position. Later input that alters it changes this.

    `reader` names the release and the settings that read it: see `comparable`.
    """
    root = record.root
    if isinstance(spans := root.children, TemplateSpans):
        shape, attributes = _constant_digests(spans.template)
        attributes = attributes | _counter_digests(spans)
        times = list(spans.starts_ns), list(spans.durations_ns)
    else:
        columns = _Columns()
        columns.add_children(root, -1)
        shape, attributes = columns.shape_digest(), columns.attribute_digests()
        times = [ns or 0 for ns in columns.starts_ns], [ns or 0 for ns in columns.durations_ns]
    own = root.start_ns, root.duration_ns, sorted((root.attributes or {}).items())
    content = record.error, record.model, _op_digest(root.op), own, shape, times
    return f"{VERSION}.{reader}:{_digest_of_json(content, sorted(attributes.items()))}"


def comparable(stored_digest: str, current_digest: str) -> bool:
    """Whether a difference between them shows new input, and not merely another reader."""
    return stored_digest.partition(":")[0] == current_digest.partition(":")[0]


@dataclass(slots=True)
class _Columns:
    """The spans below a root, depth first."""

    ops: list[Op] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    starts_ns: list[int | None] = field(default_factory=list)
    durations_ns: list[int | None] = field(default_factory=list)
    #: For each name, the rows that have it, and their values.
    attributes: dict[str, _Sparse] = field(default_factory=lambda: defaultdict(lambda: ([], [])))

    def add_children(self, parent: Span, parent_row: int) -> None:
        if isinstance(leaves := parent.children, Leaves):
            for name, column in leaves.counters.items():
                rows, values = _sparse(column, len(self.ops))
                self.attributes[name][0].extend(rows)
                self.attributes[name][1].extend(values)
            self.ops += leaves.ops
            self.parents += repeat(parent_row, len(leaves))
            self.starts_ns += leaves.starts_ns or repeat(None, len(leaves))
            self.durations_ns += leaves.durations_ns
            return
        for span in parent.children:
            self.add_attributes(row := len(self.ops), span.attributes)
            self.ops.append(span.op)
            self.parents.append(parent_row)
            self.starts_ns.append(span.start_ns)
            self.durations_ns.append(span.duration_ns)
            if span.children:
                self.add_children(span, row)

    def add_attributes(self, row: int, attributes: Attributes | None) -> None:
        for name, value in attributes.items() if attributes else ():
            rows, values = self.attributes[name]
            rows.append(row)
            values.append(value)

    def shape_digest(self) -> str:
        given = (list(map(is_not, c, repeat(None))) for c in (self.starts_ns, self.durations_ns))
        return _digest_of_json(list(map(_op_digest, self.ops)), self.parents, *given)

    def attribute_digests(self) -> dict[str, str]:
        return {name: _digest_of_json(*both) for name, both in self.attributes.items() if both[0]}


@once_per_template
def _as_columns(template: Template) -> _Columns:
    starts_ns, durations_ns = (
        [0 if is_given else None for is_given in column]
        for column in (template.has_start, template.has_duration)
    )
    columns = _Columns(template.ops, template.parents, starts_ns, durations_ns)
    for row, attributes in enumerate(template.attributes):
        columns.add_attributes(row, attributes)
    return columns


@once_per_template
def _constant_digests(template: Template) -> tuple[str, dict[str, str]]:
    return _as_columns(template).shape_digest(), _as_columns(template).attribute_digests()


def _counter_digests(spans: TemplateSpans) -> dict[str, str]:
    digests = {}
    for name, column in spans.counters.items():
        rows, values = _sparse(column, 0)
        if constant := _as_columns(spans.template).attributes.get(name):
            by_row = dict(zip(*constant, strict=True)) | dict(zip(rows, values, strict=True))
            rows = sorted(by_row)
            values = [by_row[row] for row in rows]
        if rows:
            digests[name] = _digest_of_json(rows, values)
    return digests


def _sparse(column: Column, first_row: int) -> _Sparse:
    rows = range(first_row, first_row + len(column))
    if isinstance(column, array):
        return list(rows), list(column)
    present = list(map(is_not, column, repeat(None)))
    return list(compress(rows, present)), list(compress(column, present))


@lru_cache(maxsize=OP_CACHE_SIZE)
def _op_digest(op: Op) -> str:
    return _digest_of_json(op.name, op.tier.value, op.timing.value, op.lane, sorted(op.attributes))


def _digest_of_json(*content: object) -> str:
    try:
        text = orjson.dumps(content)
    except orjson.JSONEncodeError:  # an integer of over 64 bits, which the timeline refuses later
        text = ascii(content).encode()
    return hashlib.blake2b(text, digest_size=12).hexdigest()
