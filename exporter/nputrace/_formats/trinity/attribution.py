"""Share instructions' cycles and bytes out among the graph nodes that they work for.

Unlike Samsung's engine, this loses nothing: a remainder goes to the first nodes listed, one unit
each, and what has no known node goes to `Unclassified`.
"""

from collections import Counter
from itertools import chain, repeat

from nputrace._formats.trinity.profile import BYTE_COUNTERS, Row
from nputrace._formats.trinity.tvn import Tables
from nputrace._model import attributes as attr

UNCLASSIFIED_ID = -1


def node_totals(instructions: list[Row], tables: Tables) -> list[Row]:
    """One row for each node, in the table's order, and `Unclassified` last."""
    names = {**tables.nodes, UNCLASSIFIED_ID: "Unclassified"}
    totals = {node_id: Counter[str]() for node_id in names}
    for row, node_ids in zip(instructions, chain(tables.instructions, repeat(())), strict=False):
        owners = [totals.get(node_id, totals[UNCLASSIFIED_ID]) for node_id in node_ids]
        owners = owners or [totals[UNCLASSIFIED_ID]]
        amounts = {attr.CYCLES: row.cycles, **{n: row.attributes.get(n) for n in BYTE_COUNTERS}}
        for name, amount in amounts.items():
            if isinstance(amount, int):
                share, remainder = divmod(amount, len(owners))
                for position, owner in enumerate(owners):
                    owner[name] += share + (position < remainder)
    return [
        Row(
            names[node_id],
            amounts.pop(attr.CYCLES, 0),
            attributes={"npu.trinity.node_id": node_id, **amounts},
        )
        for node_id, amounts in totals.items()
    ]
