"""Join what one benchmark run left: its latency, its op profile, and the files that hold them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.identity import digest_of_times
from nputrace._model.records import Record, Tier, Timing, shared_op
from nputrace._model.trees import Tree, flatten

_SEPARATE_PASS = shared_op("ops", Tier.SUMMARY, Timing.AVERAGED)


def with_latency(ops: Record, measured: Record | None, is_separate: bool = False) -> list[Record]:
    """Make the tool's own latency the duration of an averaged inference that has only its ops.

    The ops follow in a summary if they were timed in a separate pass, as they must have been if
    they do not fit in the latency. The inference keeps the key that its ops give it.
    """
    if not measured:
        return [ops]
    root, latency_ns = ops.root, measured.root.duration_ns or 0
    key, model = ops.key or digest_of_times(root), ops.model or measured.model
    tree = flatten(root)
    steps = len(tree.shape.children.get(0, ())) + 1
    rounding_ns = measured.resolution_ns + ops.resolution_ns * steps
    if is_separate or _sum_ns(tree, 0) > latency_ns + rounding_ns:
        ops = replace(ops, model=model)
        return [replace(measured, key=key, model=model, error=ops.error), as_separate_pass(ops)]
    root.duration_ns = latency_ns
    root.annotate(measured.root.attributes or {})
    ops.key, ops.model, ops.resolution_ns = key, model, ops.resolution_ns + measured.resolution_ns
    return [ops]


def _sum_ns(tree: Tree, parent: int) -> int:
    rows, has_duration = tree.shape.children.get(parent, ()), tree.shape.has_duration
    return sum(tree.durations_ns[row] if has_duration[row] else _sum_ns(tree, row) for row in rows)


def as_separate_pass(ops: Record) -> Record:
    """Turn an averaged inference into a summary of the run whose inferences come before it."""
    given = (ops.root.attributes or {}).items()
    about = {name: value for name, value in given if name not in (attr.RUN_START, attr.BASIS)}
    root = replace(ops.root, op=_SEPARATE_PASS, attributes=about | {attr.SEPARATE_PASS: True})
    return replace(ops, root=root)


def is_of_same_run(source: Source, other: Path, within_ns: int) -> bool:
    """Decide whether another file is an input too, and was written by the same benchmark run.

    It was if the two modification times are within `within_ns` of each other.
    """
    with suppress(OSError):
        apart_ns = abs(other.stat().st_mtime_ns - source.modified_ns)
        return apart_ns <= within_ns and source.others.is_input(other)
    return False
