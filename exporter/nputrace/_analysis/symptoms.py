"""Measure what may be wrong with one inference. Whether it matters is for `findings` to say."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import compress

from nputrace._analysis.intervals import Cover
from nputrace._analysis.shape import Level, Rows, Shape, facts, once_per_shape, type_of
from nputrace._analysis.times import Times
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, Tier, Timing


class Code(StrEnum):
    """The values are public: docs/reference/findings.md explains each."""

    FALLBACK = "fallback"
    LEVEL_OVERHEAD = "level-overhead"
    UNBALANCED_CORES = "unbalanced-cores"
    MEMORY_BOUND = "memory-bound"
    IDLE = "idle"
    COPIES = "copies"
    MEMORY_TRAFFIC = "memory-traffic"
    SLOW_FIRST = "slow-first"
    OUTLIERS = "outliers"


@dataclass(slots=True)
class Symptom:
    """All its figures can be added up over inferences."""

    code: Code
    #: What it adds to the latency.
    cost_ns: float
    #: The time, and where it is known the calls, of each thing that has a part in it.
    parts_ns: dict[str, float]
    calls: dict[str, float] = field(default_factory=dict)
    #: Tells apart the symptoms that have one code.
    subject: str = ""


# A whole type, so that a transposed convolution is none; or the end of an Ascend kernel's name.
_COPY_OP = re.compile(
    r"(?:OP_(?:XC_)?|aten::|aclnn\w+_|trans_)?"
    r"(?:Trans(?:Data|pose)D?|Permute|Reshape|Reorder(?:Input|Output)?|Reformat|Cast|Convert"
    r"|ConvertFp\d+ToFp\d+|Copy_?|ViewCopy|TensorMove|Mem(?:cpy|Copy)\w*)(?: \(.*)?"
    r"|Memcpy .*|Reformatting CopyNode .*|.* (?:input|output) reformatter \d+",
    re.IGNORECASE,
)
_COPY_LEVEL = re.compile(
    r"CopyMemGeneric|(?:Input Pre|Output Post)process|(?:GE )?(?:In|Out)put",
    re.IGNORECASE,
)
# Each set of names is one generation's: the time spent loading from DDR, and that computing.
_ASCEND_PIPES = [
    tuple(f"npu.ascend.{name}_ratio" for name in names.split())
    for names in (
        "mte2 mac vec",
        "mte2_exe mac_exe vec_exe",
        "aic_mte2 aic_mac aiv_vec",
        "aiv_mte2 aic_mac aiv_vec",
    )
]
_ASCEND_QUOTIENT = "npu.ascend.memory_bound"


def symptoms(times: Times, format_name: str) -> list[Symptom]:
    probes = (_fallback, _copies, _cores, *_PROBES.get(format_name, ()))
    return [symptom for probe in probes for symptom in probe(times)]


class _Choice:
    """The op rows of the operators that pass a test, by type."""

    def __init__(self, shape: Shape, test: Callable[[Op], bool]) -> None:
        self.chosen = [False] * len(shape.ops)
        rows: dict[str, list[int]] = defaultdict(list)
        for row, operator in shape.operator_of.items():
            if test(op := shape.ops[operator]):
                self.chosen[row] = True
                rows[type_of(op)].append(row)
        self.rows = {kind: Rows(numbers) for kind, numbers in rows.items()}
        self._operators = {
            kind: Rows(row for row in numbers if shape.operator_of[row] == row)
            for kind, numbers in rows.items()
        }
        self._has_totals = any(op.timing is Timing.AVERAGED for op in shape.ops)

    def symptom(self, code: Code, times: Times) -> Symptom:
        parts_ns = {kind: sum(rows.of(times.own_ns)) for kind, rows in self.rows.items()}
        calls = {
            kind: sum(rows.of(times.calls)) if self._has_totals else len(rows.numbers)
            for kind, rows in self._operators.items()
        }
        cost_ns = times.alone_ns(self.chosen, sum(parts_ns.values()))
        return Symptom(code, cost_ns, dict(parts_ns), calls)


_choice = once_per_shape(_Choice)


def _fell_back(op: Op) -> bool:
    return facts(op).get(attr.OP_FALLBACK) is True


@lru_cache(maxsize=OP_CACHE_SIZE)
def _is_copy(op: Op) -> bool:
    return bool(_COPY_OP.fullmatch(type_of(op)))


def _is_dma(op: Op) -> bool:
    return "DMA_" in type_of(op)


def _is_any(op: Op) -> bool:
    return True


def _fallback(times: Times) -> Iterator[Symptom]:
    if _is_partly_accelerated(times.shape):
        yield _choice(times.shape, _fell_back).symptom(Code.FALLBACK, times)


@once_per_shape
def _is_partly_accelerated(shape: Shape) -> bool:
    """Work that is all on the CPU has fallen back from nothing. A bare subgraph is a partition."""
    flags = {facts(shape.ops[row]).get(attr.OP_FALLBACK) for row in shape.operator_of.values()}
    levels = shape.levels.values()
    return True in flags and (
        len(flags) > 1
        or any(one.op.tier is Tier.SUBGRAPH and one.op.timing != Timing.DERIVED for one in levels)
    )


def _copies(times: Times) -> Iterator[Symptom]:
    symptom = _choice(times.shape, _is_copy).symptom(Code.COPIES, times)
    for level in _copy_levels(times.shape):
        time_ns = times.cover(level.rows).length_without_ns(times.busy)
        symptom.cost_ns += time_ns
        symptom.parts_ns[level.op.name] = symptom.parts_ns.get(level.op.name, 0) + time_ns
    yield symptom


@once_per_shape
def _copy_levels(shape: Shape) -> list[Level]:
    # After work on Arm NN's GPU backend, a copy's time is mostly the wait for that work.
    if any(op.lane == "GpuAcc" for op in shape.ops):
        return []
    return [
        level
        for path, level in shape.levels.items()
        if level.op.tier is Tier.LEVEL
        and _COPY_LEVEL.fullmatch(level.op.name)
        and not (level.holds_ops or any(map(_COPY_LEVEL.fullmatch, path[:-1])))
    ]


def _cores(times: Times) -> Iterator[Symptom]:
    for subgraph, team in times.shape.teams.items():
        busy_ns: dict[str, float] = {
            core: times.cover(rows).length_ns for core, rows in team.items()
        }
        yield Symptom(Code.UNBALANCED_CORES, 0, busy_ns, subject=subgraph)


def _level_overhead(times: Times) -> Iterator[Symptom]:
    """For a runtime whose levels time the same work from further and further in."""
    parts_ns: Counter[str] = Counter()
    for path, level in times.shape.levels.items():
        if path and level.inner and not level.holds_ops:
            outer, inner = map(_stage, (level.op, times.shape.ops[level.inner[0]]))
            if not _COPY_LEVEL.fullmatch(inner):
                parts_ns[f"between {outer} and {inner}"] += times.between(level).length_ns
    yield Symptom(Code.LEVEL_OVERHEAD, parts_ns.total(), dict(parts_ns))


def _stage(op: Op) -> str:
    """Every device's `driver` is one stage, and so is every core's `IP`."""
    if op.tier is Tier.LEVEL:
        return op.name.removesuffix(" time").removesuffix(" (execute)")
    return op.name.rpartition(" ")[2]


def _idle(times: Times) -> Iterator[Symptom]:
    if _has_measured_starts(times.shape):
        yield idle(times.busy)


def idle(busy: Cover) -> Symptom:
    busy_ns = busy.length_ns
    idle_ns = busy.ends_ns[-1] - busy.starts_ns[0] - busy_ns
    return Symptom(Code.IDLE, idle_ns, {"gaps between ops": idle_ns, "ops running": busy_ns})


@once_per_shape
def _has_measured_starts(shape: Shape) -> bool:
    return {op.timing for op in shape.op_rows.of(shape.ops)} == {Timing.MEASURED}


def _memory_bound(times: Times) -> Iterator[Symptom]:
    """Huawei's test: loading takes at least as long as the cube unit, and as the vector unit."""
    verdicts: list[Sequence[bool]] = []
    if times.has(_ASCEND_QUOTIENT):
        verdicts = [[quotient >= 1 for quotient in times.numbers(_ASCEND_QUOTIENT)]]
    for names in () if verdicts else _ASCEND_PIPES:
        if times.has(names[0]):
            ratios = zip(*map(times.numbers, names), strict=True)
            verdicts.append([mac <= load >= vec and mac + vec > 0.0 for load, mac, vec in ratios])
    if verdicts:
        bound = verdicts[0] if len(verdicts) == 1 else list(map(any, zip(*verdicts, strict=True)))
        parts_ns = {
            kind: sum(compress(rows.of(times.own_ns), rows.of(bound)))
            for kind, rows in _choice(times.shape, _is_any).rows.items()
        }
        cost_ns = times.alone_ns(bound, sum(parts_ns.values()))
        yield Symptom(Code.MEMORY_BOUND, cost_ns, dict(parts_ns))


def _memory_traffic(times: Times) -> Iterator[Symptom]:
    yield _choice(times.shape, _is_dma).symptom(Code.MEMORY_TRAFFIC, times)


_PROBES: dict[str, tuple[Callable[[Times], Iterator[Symptom]], ...]] = {
    "ascend": (_idle, _memory_bound),
    "neuron": (_level_overhead,),
    "qnn": (_level_overhead,),
    "trinity": (_memory_traffic,),
}
