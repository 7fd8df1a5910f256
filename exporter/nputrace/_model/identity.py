"""Ids, keys and digests. All are stored formats: docs/development/identity.md has the rules.

Each is a hash of what a file says, so reading the file again gives the same one. None depends on
the names of our classes, or on whether spans are held as `Leaves` or as a list.
"""

import hashlib
from array import array
from collections.abc import Container, Iterable

from nputrace._model.records import Leaves, Link, Record, Span, Tier
from nputrace._model.templates import Picker, Template, TemplateSpans, once_per_template, picker

#: Of `record_digest`. Version 1 had no prefix.
VERSION = 2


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
        no_start = (ops[parent].tier if parent >= 0 else root) in lengths_only_below
        positions += [row, len(ops) + row][no_start and ops[row].tier is Tier.OP :]
    return picker(positions)


def record_digest(record: Record) -> str:
    """Changes when later input alters a record's times, or ends it."""
    return f"{VERSION}:{digest_of_times(record.root)}:{record.error is None:d}"


def is_unchanged(stored_digest: str, current_digest: str) -> bool:
    """A digest of another version cannot be compared, so the record's key alone decides."""
    return stored_digest == current_digest or not stored_digest.startswith(f"{VERSION}:")
