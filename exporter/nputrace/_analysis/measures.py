"""What the metrics say of traces, summed where they are read so that few numbers travel."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from nputrace._analysis.tally import has_latency
from nputrace._model import attributes as attr
from nputrace._model.records import Op, Tier, Timing
from nputrace._model.traces import Trace, Tree
from nputrace._timeline.intervals import own_times_ns

UNKNOWN = "unknown"


class Whose(NamedTuple):
    board: str
    model: str
    format: str


class Kind(NamedTuple):
    """Of an op. One that is inside another has whatever it lacks from that one."""

    type: str = UNKNOWN
    core: str = UNKNOWN
    fallback: bool = False
    timing: str = ""


@dataclass(slots=True)
class Measures:
    #: By whose they are, and their timing.
    latencies_ns: dict[tuple[Whose, str], list[int]] = field(default_factory=dict)
    failures: Counter[Whose] = field(default_factory=Counter)
    op_times_ns: Counter[tuple[Whose, Kind]] = field(default_factory=Counter)


class Measurer:
    def __init__(self) -> None:
        self._measures = Measures()
        self._shape: tuple[list[Op], list[int]] = ([], [])
        self._rows: dict[Kind, list[int]] = {}

    def take(self) -> Measures:
        taken, self._measures = self._measures, Measures()
        return taken

    def add(self, trace: Trace) -> None:
        about, tree, measures = trace.about, trace.tree, self._measures
        if trace.tier is not Tier.INFERENCE or attr.REVISION in about:
            return
        board = dict(trace.resource).get(attr.HOST_NAME, UNKNOWN)
        whose = Whose(str(board), str(about.get(attr.MODEL, UNKNOWN)), trace.format)
        if has_latency(trace):
            key = whose, _certainty(tree.ops[0])
            measures.latencies_ns.setdefault(key, []).append(tree.durations_ns[0])
        if trace.error:
            measures.failures[whose] += 1
        if (tree.ops, tree.parents) != self._shape:  # most inferences are like the one before
            self._shape, self._rows = (tree.ops, tree.parents), _rows_by_kind(tree)
        own_ns = own_times_ns(tree).__getitem__
        for kind, rows in self._rows.items():
            measures.op_times_ns[whose, kind] += sum(map(own_ns, rows))


def _certainty(op: Op) -> str:
    """Only lengths matter here, and those of placed spans are measured."""
    return (Timing.MEASURED if op.timing is Timing.PLACED else op.timing).value


def _rows_by_kind(tree: Tree) -> dict[Kind, list[int]]:
    kinds: list[Kind] = []
    known: dict[tuple[Op, Kind], Kind] = {}
    rows = defaultdict(list)
    for row, (op, parent) in enumerate(zip(tree.ops, tree.parents, strict=True)):
        key = op, kinds[parent] if row else Kind()
        kinds.append(known.get(key) or known.setdefault(key, _kind(*key)))
        if op.tier is Tier.OP and op.timing is not Timing.DERIVED:  # its own time is only gaps
            rows[kinds[row]].append(row)
    return rows


def _kind(op: Op, above: Kind) -> Kind:
    attributes, core = dict(op.attributes), above.core
    if op.tier is Tier.CORE and op.name != op.tier:  # `--full-hierarchy` names its own so
        core = op.name
    elif op.lane and core == UNKNOWN and op.tier is not Tier.INFERENCE:
        core = str(attributes.get(attr.DEVICE, op.lane))
    return Kind(
        str(attributes.get(attr.OP_TYPE, above.type)),
        core,
        bool(attributes.get(attr.OP_FALLBACK, above.fallback)),
        _certainty(op),
    )
