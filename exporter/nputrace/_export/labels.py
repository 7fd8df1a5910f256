"""The names and constant attributes of spans and resources, shared by all encoders."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, RANK, WITHHELD, Op, Pairs, Tier, Timing, Value
from nputrace._model.shapes import shared_shape
from nputrace._model.traces import PlacedTrace
from nputrace._model.trees import Tree
from nputrace._version import __version__

_MAX_NAME_CHARS = 64
#: The specification requires these on every resource, and another name than "opentelemetry".
_TELEMETRY_SDK = {
    "telemetry.sdk.name": "nputrace",
    "telemetry.sdk.language": "python",
    "telemetry.sdk.version": __version__,
}

# Viewers show attributes only on a click. A time that was not measured must not look as if it
# were, so the name says so.
_TIMING_SUFFIXES = {
    Timing.MEASURED: "",
    Timing.PLACED: " (~start)",
    Timing.AVERAGED: " (averaged)",
    Timing.ESTIMATED: " (estimated)",
    Timing.DERIVED: " (derived)",
}


def span_name(op: Op) -> str:
    name = op.name or op.tier.value
    # A root has no parent to be misplaced in, and one plain name lets a search find them all.
    plain = RANK[op.tier] == 0 and op.timing in (Timing.PLACED, Timing.DERIVED)
    suffix = "" if plain else _TIMING_SUFFIXES[op.timing]
    room = _MAX_NAME_CHARS - len(suffix)
    return (name if len(name) <= room else name[: room - 1] + "…") + suffix


def with_layer_names(tree: Tree) -> Tree:
    return replace(tree, shape=shared_shape(map(named_by_layer, tree.ops), tree.parents))


@lru_cache(maxsize=OP_CACHE_SIZE)
def named_by_layer(op: Op) -> Op:
    """Put the layer into an op's name. A long one loses its start, which many layers share."""
    attributes = dict(op.attributes)
    layer = str(attributes.get(attr.OP_MAIN_LAYER) or attributes.get(attr.OP_NAME, ""))
    if op.tier is not Tier.OP or layer in op.name or "…" in op.name:
        return op
    room = _MAX_NAME_CHARS - len(_TIMING_SUFFIXES[op.timing])
    if op.name.casefold() in _tail(layer, room).casefold():
        return replace(op, name=_tail(layer, room))
    kind = op.name[: room // 2]
    return replace(op, name=f"{kind} {_tail(layer, room - len(kind) - 1)}")


def _tail(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else "…" + text[1 - max_chars :]


def resource_attributes(resource: Pairs) -> dict[str, Value]:
    """Return a resource's attributes, with the `telemetry.sdk.*` ones added.

    They are added only at export, because a trace's id is derived from its resource and must not
    change with nputrace's version.
    """
    return {**_TELEMETRY_SDK, **dict(resource)}


def constant_attributes(op: Op) -> dict[str, Value]:
    return {attr.TIER: op.tier.value, attr.TIMING: op.timing.value, **dict(op.attributes)}


def error_and_events(trace: PlacedTrace) -> dict[str, Any]:
    """Return a root span's error and span events, as arguments for its slice in a trace file.

    The events get no slices of their own, since Perfetto would show those like spans.
    """
    events = [{"name": event.name, **dict(event.attributes)} for event in trace.events]
    return {key: value for key, value in (("error", trace.error), ("events", events)) if value}


def shown_title(title: str, trace: PlacedTrace) -> str:
    """Return the capture's title, or its id if the reader has withheld the file's name."""
    name = str(trace.tree.about.get(attr.FILE_NAME))
    return trace.capture_id[:8] + name if name.startswith(WITHHELD) else title
