"""How an op appears in every output."""

from nputrace._model import attributes as attr
from nputrace._model.records import RANK, Op, Pairs, Timing

_MAX_NAME_CHARS = 64

# Viewers show attributes only on a click. A time that was not measured must not look as if it
# were, so the name says so.
_MARKS = {
    Timing.MEASURED: "",
    Timing.PLACED: " (~start)",
    Timing.AVERAGED: " (averaged)",
    Timing.ESTIMATED: " (estimated)",
    Timing.DERIVED: " (derived)",
}


def span_name(op: Op) -> str:
    name = op.name or op.tier.value
    # Nothing is above a root to misplace it in, and one name finds all single inferences.
    plain = RANK[op.tier] == 0 and op.timing in (Timing.PLACED, Timing.DERIVED)
    mark = "" if plain else _MARKS[op.timing]
    room = _MAX_NAME_CHARS - len(mark)
    return (name if len(name) <= room else name[: room - 1] + "…") + mark


def constant_attributes(op: Op) -> Pairs:
    return ((attr.TIER, op.tier.value), (attr.TIMING, op.timing.value), *op.attributes)
