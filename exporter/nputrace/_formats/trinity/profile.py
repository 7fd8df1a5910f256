"""Hold one request's profile, from the dump or the kernel log, and total it by graph node."""

from collections import Counter
from dataclasses import dataclass, field

from nputrace._formats.trinity.tvn import NodeTables
from nputrace._model import attributes as attr
from nputrace._model.records import Value

BYTE_COUNTERS = tuple(
    f"npu.trinity.{memory}_{way}_bytes" for memory in ("dram", "sram") for way in ("read", "write")
)


@dataclass(slots=True)
class ProfileEntry:
    """One row of a profile: an instruction, or in a layer-level dump a graph node."""

    name: str
    cycles: int
    opcode: int | None = None
    start_cycles: int | None = None
    #: Counters that are unavailable are absent.
    attributes: dict[str, Value] = field(default_factory=dict)


@dataclass(slots=True)
class Profile:
    line: int
    rows: list[ProfileEntry] = field(default_factory=list)
    by_node: bool = False
    total_cycles: int | None = None
    model: str | None = None
    start_unix_ns: int | None = None
    npu_mhz: float | None = None
    dsp_mhz: float | None = None
    attributes: dict[str, Value] = field(default_factory=dict)
    error: str | None = None


UNCLASSIFIED_ID = -1


def node_totals(instructions: list[ProfileEntry], tables: NodeTables) -> list[ProfileEntry]:
    """Divide each instruction's cycles and bytes among its nodes, and return the nodes' totals.

    Unlike Samsung's engine, this loses nothing: a remainder goes to the first nodes listed, one
    unit each, and what has no known node goes to `Unclassified`, which is last.
    """
    names = {**tables.nodes, UNCLASSIFIED_ID: "Unclassified"}
    totals = {node_id: Counter[str]() for node_id in names}
    for position, row in enumerate(instructions):
        owners = [totals.get(n, totals[UNCLASSIFIED_ID]) for n, _ in tables.nodes_of(position)]
        owners = owners or [totals[UNCLASSIFIED_ID]]
        amounts = {attr.CYCLES: row.cycles, **{n: row.attributes.get(n) for n in BYTE_COUNTERS}}
        for name, amount in amounts.items():
            if isinstance(amount, int):
                share, remainder = divmod(amount, len(owners))
                for rank, owner in enumerate(owners):
                    owner[name] += share + (rank < remainder)
    entries = []
    for node_id, counters in totals.items():
        cycles = counters.pop(attr.CYCLES, 0)
        attributes: dict[str, Value] = {"npu.trinity.node_id": node_id, **counters}
        entries.append(ProfileEntry(names[node_id], cycles, attributes=attributes))
    return entries
