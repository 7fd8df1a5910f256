"""Build the one estimated inference of a compilation, from any of Vela's outputs.

A row's time is `Op Cycles`. The columns `NPU` and `... AC` are the cycles of computing and of
each memory, which overlap. Vela gives an op on the CPU 0 cycles, or in its older table no row.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from nputrace._config import Settings
from nputrace._formats.common.attribute_columns import as_columns
from nputrace._formats.common.subgraphs import by_device
from nputrace._input.values import cell_attributes, clock_or_assumed, snake_case, to_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import (
    OP_CACHE_SIZE,
    Basis,
    Op,
    RawSpan,
    Record,
    RunStart,
    Tier,
    Timing,
    Value,
    shared_op,
)

PREFIX = "npu.ethosu"
ASSUMED_MHZ = 1000
#: The older table calls both of these `Network%`.
_SHARES = ("network_cycles", "network_mac")
_OLDER_TYPE_COLUMNS = ("tflite_operator", "tosa_operator")
#: The current names of the types that differ from TFLite's by more than their spelling.
_RENAMED = {
    "AVERAGE_POOL_2D": "AvgPool",
    "MAX_POOL_2D": "MaxPool",
    "CONCATENATION": "Concat",
    "LOGISTIC": "Sigmoid",
    "TRANSPOSE_CONV": "TransposeConv2D",
}
_ACTIVATIONS = ("Relu", "Clamp", "Sigmoid", "Tanh")
_MEMORIES = ("sram_ac", "dram_ac", "onflash_ac", "offflash_ac")


class EstimatedOp(NamedTuple):
    type: str
    name: str
    is_on_cpu: bool
    cycles: float
    #: Tells apart the headers, of which the older table has one for each subgraph on the NPU.
    block: int
    #: What Vela made of it, such as a convolution of a fully connected layer.
    nng_operator: Value
    figures: dict[str, Value]


@dataclass(slots=True)
class Compilation:
    line: int
    ops: list[EstimatedOp] = field(default_factory=list)
    model: str | None = None
    clock_mhz: float | None = None
    total_cycles: float | None = None
    #: The types of the ops that the console's summary lists on the CPU.
    cpu_op_types: list[str] = field(default_factory=list)
    #: The types that the older compiler says it left on the CPU, before its table.
    declined_types: list[str] = field(default_factory=list)
    omits_cpu_ops: bool = False
    about: dict[str, Value] = field(default_factory=dict)

    @property
    def listed_cycles(self) -> float:
        return sum(op.cycles for op in self.ops)

    @property
    def has_all_cycles(self) -> bool:
        """Whether the rows' shares of the network's cycles add up to 100%, within rounding."""
        shares = (op.figures.get("npu.ethosu.network_cycles") for op in self.ops)
        percent = sum(share for share in shares if isinstance(share, (int, float)))
        return percent + 0.005 * len(self.ops) + 0.001 >= 100


@lru_cache(maxsize=4096)
def number(text: str) -> float:
    """Parse a count that may have a fraction. Raise ValueError if it is none."""
    if not 0 <= (thousandths := to_ns(text, "us")) < 2**52:
        raise ValueError(f"{text} is not a count")
    return thousandths / 1000


def column_names(headings: Sequence[str]) -> list[str]:
    """Return the headings in snake case, with the older table's under their current names."""
    shares = iter(_SHARES)
    names = (snake_case(heading.lower()) for heading in headings)
    names = ("original_operator" if name in _OLDER_TYPE_COLUMNS else name for name in names)
    return [next(shares, name) if name == "network" else name for name in names]


def current_type(name: str) -> str:
    """Convert an older Vela's name for an op type, such as `CONV_2D`, to the current `Conv2D`."""
    return _RENAMED.get(name) or (name.title().replace("_", "") if name.isupper() else name)


def estimated_op(columns: Sequence[str], cells: Sequence[str], block: int) -> EstimatedOp:
    """Read one row of the per-layer table. Raise ValueError or KeyError if it is damaged."""
    row = dict(zip(columns, cells, strict=True))
    op_type, name = row.pop("original_operator"), row.pop("name")
    cycles, is_on_cpu = number(row.pop("op_cycles")), row.pop("target", "NPU") == "CPU"
    figures = {attr.CYCLES: round(cycles), **cell_attributes(PREFIX, row.items())}
    memory_cycles = max([number(row[memory]) for memory in _MEMORIES])
    if cycles:
        figures["npu.ethosu.compute_share"] = round(number(row["npu"]) / cycles, 4)
        figures["npu.ethosu.memory_share"] = round(memory_cycles / cycles, 4)
    # An activation that is fused into a convolution has a row of 0 cycles, under that type.
    is_fused = not cycles and row["nng_operator"].startswith(_ACTIVATIONS)
    if is_fused or op_type in ("", "None"):
        figures["npu.ethosu.original_operator"], op_type = op_type, row["nng_operator"]
    elif "target" not in columns:
        figures["npu.ethosu.original_operator"], op_type = op_type, current_type(op_type)
    figures.pop("npu.ethosu.row", None)  # a column that a user added
    nng_operator = figures.pop("npu.ethosu.nng_operator", "")
    return EstimatedOp(op_type, name, is_on_cpu, cycles, block, nng_operator, figures)


def record_of(compiled: Compilation, settings: Settings, diagnostics: Diagnostics) -> Record | None:
    """Return the compilation's inference, or else warn that it has none."""
    cycles, has_all_cycles = compiled.listed_cycles, compiled.has_all_cycles
    is_whole = has_all_cycles or not compiled.ops
    if compiled.total_cycles is not None and not has_all_cycles:
        cycles = compiled.total_cycles
    if not cycles:
        _explain_zero(compiled, diagnostics)
        return None
    mhz = clock_or_assumed(settings.clock_mhz or compiled.clock_mhz, ASSUMED_MHZ, diagnostics)
    basis = Basis.OFF_DEVICE if is_whole or compiled.total_cycles else Basis.FRAGMENT
    if not is_whole:
        cause = "the table lacks some of the network's rows"
        diagnostics.warn(Code.CUT_SHORT, cause, "give all that Vela wrote", compiled.line)
    about = {
        **compiled.about,
        attr.BASIS: basis.value,
        attr.RUN_START: RunStart.FIRST.value,
        attr.CYCLES: round(cycles),
        attr.CLOCK_MHZ: float(mhz),
    }
    if not (settings.clock_mhz or compiled.clock_mhz):
        about[attr.CLOCK_ASSUMED] = True
    if on_cpu := _cpu_op_types(compiled):
        about[attr.UNTIMED_FALLBACKS] = on_cpu
    if compiled.omits_cpu_ops:
        about[attr.FALLBACKS_OMITTED] = True
    op = shared_op("inference", Tier.INFERENCE, Timing.ESTIMATED)
    root = RawSpan(
        op, round(cycles * 1000 / mhz), None, as_columns(_spans(compiled.ops, mhz)), about
    )
    resolution_ns = round(1000 / mhz) + 1
    # The key leaves the clock out, since a file that arrives later may give that.
    key = digest(cycles, [op.cycles for op in compiled.ops])
    return Record(root, key, line=compiled.line, model=compiled.model, resolution_ns=resolution_ns)


def _explain_zero(compiled: Compilation, diagnostics: Diagnostics) -> None:
    if compiled.ops or compiled.total_cycles == 0 or compiled.about.get(f"{PREFIX}.npu_ops") == 0:
        cause = "Vela left every operator on the CPU, for which it estimates no time"
        remedy = "its warnings say why; the NPU needs a model that is quantised to int8 or int16"
    else:
        cause = "Vela printed no cycles"
        remedy = "run it with --verbose-performance, or give the CSV file that it wrote"
    diagnostics.warn(Code.NO_INFERENCE, cause, remedy, compiled.line)


def _cpu_op_types(compiled: Compilation) -> tuple[str, ...]:
    if listed := tuple(op.type for op in compiled.ops if op.is_on_cpu):
        return listed
    count = compiled.about.get(f"{PREFIX}.cpu_ops")
    if len(compiled.declined_types) == count:
        return tuple(compiled.declined_types)
    if compiled.cpu_op_types and "Passthrough" not in compiled.cpu_op_types:
        return tuple(compiled.cpu_op_types)
    if isinstance(count, int):
        return (attr.UNKNOWN_TYPE,) * count
    # Something on the CPU lies between any two subgraphs.
    return (attr.UNKNOWN_TYPE_AT_LEAST,) * (len({op.block for op in compiled.ops}) - 1)


def _spans(ops: list[EstimatedOp], mhz: float) -> list[RawSpan]:
    """Lay the ops end to end, in subgraphs if the NPU does not run them all in one piece."""
    ends_ns = (round(end * 1000 / mhz) for end in accumulate((o.cycles for o in ops), initial=0.0))
    blocks = defaultdict(list)
    for row, (op, (start_ns, end_ns)) in enumerate(zip(ops, pairwise(ends_ns), strict=True)):
        constant = _op(op.type, op.name, op.is_on_cpu, row, op.nng_operator)
        blocks[op.block].append(RawSpan(constant, end_ns - start_ns, None, (), op.figures))
    return by_device(*blocks.values())


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _op(op_type: str, name: str, is_on_cpu: bool, row: int, nng_operator: Value) -> Op:
    attributes: dict[str, Value] = {attr.OP_TYPE: op_type, attr.OP_FALLBACK: is_on_cpu}
    attributes[attr.DEVICE] = "CPU" if is_on_cpu else "NPU"
    if name and not name.startswith("<unnamed>"):
        attributes[attr.OP_NAME] = name
    attributes |= {f"{PREFIX}.row": row, f"{PREFIX}.nng_operator": nng_operator}
    return shared_op(op_type, Tier.OP, Timing.ESTIMATED, attributes=attributes)
