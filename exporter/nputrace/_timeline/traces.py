"""Turn the records of one read into traces: place, anchor, and assign ids."""

import time
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from nputrace._config import Settings
from nputrace._model import attributes as attr
from nputrace._model import identity as ids
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.hints import FormatHints
from nputrace._model.records import UNIX_CLOCK, Basis, Pairs, Record, Tier, Timing, Value
from nputrace._model.traces import PlacedTrace
from nputrace._model.trees import Tree
from nputrace._timeline.anchor import PLAUSIBLE_UNIX_NS, anchor, has_unix_time, rebase
from nputrace._timeline.hierarchy import fill_tiers
from nputrace._timeline.nesting import unexplained_overruns
from nputrace._timeline.placement import place
from nputrace._timeline.spool import Placed

_MAX_LENGTH_NS = 366 * 86_400 * 10**9
#: Later stages add these to a root, or decide by them.
_RESERVED_ATTRIBUTES = {
    *(attr.TIER, attr.TIMING, attr.PART, attr.REVISION, attr.SPANS_LEFT_OUT),
    *(attr.INFERENCE_INDEX, attr.INFERENCE_SYNTHETIC, attr.BASIS, attr.RUN_START),
}


class Origin(NamedTuple):
    """Where records came from."""

    #: Tells equal captures apart, such as those at two paths.
    stream: str
    file_name: str | None
    modified_ns: int
    #: For a capture that was read before: its id, and where its traces ended.
    capture_id: str | None = None
    not_before_ns: int = 0


def traces(
    records: Iterable[Record], origin: Origin, settings: Settings, diagnostics: Diagnostics
) -> Iterator[PlacedTrace]:
    def file_time_ns() -> int:
        if origin.modified_ns in PLAUSIBLE_UNIX_NS:
            return origin.modified_ns
        cause = "neither the capture nor the file has a usable date, so the traces end now"
        diagnostics.warn(Code.NO_CLOCK, cause, "set the file's time with `touch -d`")
        return time.time_ns()

    def place_all() -> Iterator[Placed]:
        for record in records:
            hints[record.format] = record.hints
            if item := _place(record, settings, diagnostics):
                yield item

    hints: dict[str, FormatHints] = {}  # by format, so that they are not spooled with each record
    resource_of = lru_cache(partial(_resource, settings))
    capture_id, whole, placed = origin.capture_id, None, place_all()
    if settings.rebase:
        anchored = rebase(placed, time.time_ns, origin.not_before_ns)
    else:
        anchored = anchor(placed, file_time_ns, origin.not_before_ns, settings.start_unix_ns)
    for item, start_ns, time_source in anchored:
        model = settings.model or item.model
        resource, tree = resource_of(model or item.format), item.tree
        identity = (resource, origin.stream, item.format, item.key, start_ns)
        capture_id = capture_id or ids.capture_id(*identity)
        about: dict[str, Value | None] = {
            attr.FORMAT: item.format,
            attr.CAPTURE_ID: capture_id,
            attr.TIME_SOURCE: time_source,
            attr.MODEL: model,
            attr.RUN: settings.run,
            attr.FILE_NAME: tree.about.get(attr.FILE_NAME, origin.file_name),
            attr.ORIGINAL_START: item.start_ns if settings.rebase and has_unix_time(item) else None,
        }
        tree.annotate({name: value for name, value in about.items() if value})
        if settings.attributes:
            _add_without_replacing(tree, settings.attributes)
        # A trace that has changed must not share ids with what a backend already holds.
        content = (len(tree), sum(tree.durations_ns), item.link)
        naming = ("layer_names",) if settings.layer_names else ()
        trace_id, first_span_id = ids.trace_ids(*identity, *content, *naming)
        trace = PlacedTrace(
            tree,
            start_ns,
            trace_id,
            first_span_id,
            resource,
            capture_id,
            item.format,
            item.key,
            item.error,
            item.link or (whole if item.part else None),
            item.part,
            max_bytes=settings.max_trace_bytes,
            hints=hints[item.format],
            is_named=bool(settings.model),
            user_attributes=settings.attributes,
        )
        whole = whole if item.part else trace.link_to(0)
        yield trace


def _add_without_replacing(tree: Tree, pairs: Pairs) -> None:
    taken = {*dict(tree.ops[0].attributes), *tree.about} | _RESERVED_ATTRIBUTES
    tree.annotate({name: value for name, value in pairs if name not in taken})


def _place(record: Record, settings: Settings, diagnostics: Diagnostics) -> Placed | None:
    root = fill_tiers(record.root) if settings.full_hierarchy else record.root
    tree, start_ns = place(root)
    first_ns, last_ns = tree.extent_ns()
    if min(tree.durations_ns) < 0 or last_ns - first_ns > _MAX_LENGTH_NS:
        cause = f"this {root.op.tier} has a time below zero or above a year, and was left out"
        diagnostics.warn(Code.DAMAGED, cause, "check the figures that follow", record.line)
        return None
    for row in unexplained_overruns(tree, record.resolution_ns):
        remedy = "both keep their durations, and the child has npu.overruns_parent"
        diagnostics.warn(Code.OVERRUN, _overrun(tree, row), remedy, record.line)
    if record.index is not None:
        tree.annotate({attr.INFERENCE_INDEX: record.index})
    if root.op.tier is Tier.INFERENCE and not record.part:
        tree.annotate({attr.BASIS: _basis(record)})
    if record.part:
        tree.annotate({attr.PART: record.part})
    if record.revision:
        tree.annotate({attr.REVISION: record.revision})
    clock = None if start_ns is None else record.clock
    if start_ns is not None and settings.clock_zero_unix_ns and start_ns not in PLAUSIBLE_UNIX_NS:
        clock, start_ns = UNIX_CLOCK, settings.clock_zero_unix_ns + start_ns
    return Placed(
        tree,
        record.format,
        record.key,
        record.error,
        record.link,
        record.model,
        record.part,
        clock,
        start_ns or 0,
        first_ns,
        last_ns,
    )


def _basis(record: Record) -> Value:
    """Return what an inference's duration measures.

    It is end to end if the reader gave one and said no more.
    """
    root = record.root
    is_given = root.duration_ns is not None and root.op.timing is not Timing.DERIVED
    default = Basis.END_TO_END if is_given else Basis.OPS
    basis = (root.attributes or {}).get(attr.BASIS, default.value)
    return Basis.FRAGMENT.value if record.error and not is_given else basis


def _overrun(tree: Tree, row: int) -> str:
    child, parent = (
        f"{tree.ops[n].name!r} ({tree.durations_ns[n] / 1e6:.6g} ms)"
        for n in (row, tree.parents[row])
    )
    return f"{child} runs outside its parent {parent}"


def _resource(settings: Settings, service: str) -> Pairs:
    resource = {attr.SERVICE_NAME: service, **dict(settings.resource)}
    if settings.board:
        resource[attr.HOST_NAME] = settings.board
    return tuple(resource.items())
