"""Nest the events of one inference. On each track they nest by time."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

from nputrace._formats.common.nesting import extent_ns, nest_by_time
from nputrace._formats.common.steps import step_at
from nputrace._formats.xplane.events import TrackEvent, XplaneTrack
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, RawSpan, Schedule, Tier, shared_op


def build_spans(
    events: list[TrackEvent], launched_by: dict[TrackEvent, TrackEvent], step: TrackEvent | None
) -> list[RawSpan]:
    """Nest events into the children of a root. Other threads than the step's get their own lane."""
    tracks: dict[XplaneTrack, list[RawSpan]] = defaultdict(list)
    modules: dict[str | None, list[TrackEvent]] = defaultdict(list)
    present = set(events) if launched_by else set()
    for event in events:
        if event.span.op.tier is Tier.SUBGRAPH:
            insort(modules[event.track.device], event, key=lambda e: (e.start_ns, e.end_ns))
        else:
            tracks[event.track].append(event.span)
        if event.track.device and (launch := launched_by.get(event)) in present:
            event.span.launcher = launch.span
    children = []
    for track, spans in tracks.items():
        outermost = _without_repeats(nest_by_time(spans), None)
        if track.device:
            children += _on_core(track, outermost, modules[track.device])
            continue
        lane = None if step and track == step.track else track.name or "host"
        for span in outermost:
            if lane or (step and extent_ns(span)[1] > step.end_ns):
                span.op = _asynchronous(span.op, lane)
        children += outermost
    for module in chain(*modules.values()):
        module.span.op = _asynchronous(module.span.op, module.track.device)
        children.append(module.span)
    return sorted(children, key=lambda span: span.start_ns or 0)


def _without_repeats(spans: Iterable[RawSpan], parent: Op | None) -> list[RawSpan]:
    """Replace each level that only repeats its parent, or lies inside an op, with its children.

    JAX records every call of a jitted function twice. Inside an op, levels are its own machinery.
    """
    kept = []
    for span in spans:
        is_call_again = span.op is parent and span.op.name.startswith("PjitFunction")
        is_in_op = parent and parent.tier is Tier.OP and span.op.tier is Tier.LEVEL
        if is_call_again or is_in_op:
            kept += _without_repeats(span.children, parent)
            continue
        if span.children:
            span.children = _without_repeats(span.children, span.op)
        kept.append(span)
    return kept


def _on_core(track: XplaneTrack, ops: list[RawSpan], modules: list[TrackEvent]) -> list[RawSpan]:
    """Group a device line's ops into a core span for each XLA module in which they start.

    Each core is added to its module. Only the core of the ops outside every module is returned.
    """
    name = f"{track.device} {track.name}".strip()
    about = {attr.DEVICE: attr.device_kind(track.device)}
    core = shared_op(name, Tier.CORE, lane=name, schedule=Schedule.QUEUED, attributes=about)
    groups: dict[TrackEvent | None, list[RawSpan]] = defaultdict(list)
    for op in ops:
        groups[step_at(modules, op.start_ns or 0)].append(op)
    cores = {
        module: RawSpan(core, None, group[0].start_ns, group) for module, group in groups.items()
    }
    for module, span in cores.items():
        if module:
            module.span.children = [*module.span.children, span]
    return [cores[None]] if None in cores else []


@lru_cache(maxsize=OP_CACHE_SIZE)
def _asynchronous(op: Op, lane: str | None) -> Op:
    """Return the op for work that may outlast its step, since the step need not wait for it."""
    attributes = dict(op.attributes)
    return shared_op(op.name, op.tier, lane=lane, schedule=Schedule.QUEUED, attributes=attributes)
