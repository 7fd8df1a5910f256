"""The span name and constant attributes of an op, shared by all encoders."""

from nputrace._model import attributes as attr
from nputrace._model.records import RANK, Op, Pairs, Timing

_MAX_NAME_CHARS = 64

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


def constant_attributes(op: Op) -> Pairs:
    return ((attr.TIER, op.tier.value), (attr.TIMING, op.timing.value), *op.attributes)
