"""`--full-hierarchy`: put derived spans into the tiers that a capture has no evidence for."""

from itertools import groupby

from nputrace._model.records import (
    INNER_TIERS,
    RANK,
    RawSpan,
    Schedule,
    Tier,
    Timing,
    shared_op,
)


def fill_tiers(span: RawSpan) -> RawSpan:
    """Give every op a level, a subgraph and a core above it, and return the same span."""
    if span.op.tier in (Tier.CORE, Tier.OP) or not span.children:
        return span
    tier = INNER_TIERS[RANK[span.op.tier]]

    def group(child: RawSpan) -> tuple[str | None, ...] | None:
        if RANK[child.op.tier] <= RANK[tier] or not _has_op(child):
            return None
        # Neighbours share a filler, except ops that ran on different hardware.
        return (child.op.lane,) if tier is not Tier.LEVEL and child.op.tier is Tier.OP else ()

    children: list[RawSpan] = []
    for lanes, run in groupby(span.children, group):
        members = list(run)
        if lanes is not None:
            lane = lanes[0] if lanes else None
            parallel = bool(lanes) and members[0].op.schedule is Schedule.PARALLEL
            schedule = Schedule.PARALLEL if parallel else Schedule.SEQUENTIAL
            op = shared_op(tier.value, tier, Timing.DERIVED, lane=lane, schedule=schedule)
            members = [RawSpan(op, None, children=members)]
        children += map(fill_tiers, members)
    span.children = children
    return span


def _has_op(span: RawSpan) -> bool:
    return span.op.tier is Tier.OP or any(map(_has_op, span.children))
