"""The detail budget: which inferences keep more than their root."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from nputrace._config import Settings
from nputrace._model import attributes as attr
from nputrace._model.records import Tier
from nputrace._model.shapes import shared_shape
from nputrace._model.traces import PlacedTrace
from nputrace._model.trees import Tree


def apply_detail_budget(traces: Iterable[PlacedTrace], settings: Settings) -> Iterator[PlacedTrace]:
    if settings.detail_every is None and settings.detail_slower_than_ms is None:
        yield from traces
        return
    detailed = True
    for trace in traces:
        if not trace.part:  # parts follow their inference
            detailed = trace.tier is not Tier.INFERENCE or _earns_detail(trace, settings)
        yield trace if detailed or len(trace.tree) == 1 else _root_only(trace)


def _earns_detail(trace: PlacedTrace, settings: Settings) -> bool:
    index = trace.about.get(attr.INFERENCE_INDEX, 0)
    assert isinstance(index, int)
    every, slower_than_ms = settings.detail_every, settings.detail_slower_than_ms
    chosen = index % every == 0 if every else index == 0
    slow = slower_than_ms is not None and trace.tree.durations_ns[0] / 1e6 > slower_than_ms
    return chosen or slow or trace.error is not None


def _root_only(trace: PlacedTrace) -> PlacedTrace:
    whole = trace.tree
    tree = Tree(shared_shape(whole.ops[:1], [-1]), [0], whole.durations_ns[:1], whole.about)
    tree.annotate({attr.SPANS_LEFT_OUT: len(whole) - 1})
    return replace(trace, tree=tree, left_out=len(whole) - 1)
