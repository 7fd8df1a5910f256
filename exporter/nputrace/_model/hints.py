"""What the analysis must know about a format, so that it need know no vendor.

Each format has one `FormatHints`, in its package's `hints.py`. The registry puts it on every
record, and the timeline on every trace. It is never stored: `registry.hints_for` finds it by the
format's name.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

#: Op types that quantise or dequantise, and all that only move or convert data, in any framework.
QUANTISING_OPS = r"(?:De|Re)?Quantize(?:Linear)?"
COPY_OPS = (
    r"(?:Transpose|Permute|Reshape|Reorder|Reformat|Cast|Convert|Copy|Mem(?:cpy|Copy)\w*"
    rf"|{QUANTISING_OPS})"
)
#: In ONNX's `QLinearAdd`, "linear" describes the quantisation.
_WEIGHTED_LAYER = re.compile(
    r"conv(?!ert)|gemm|matmul|(?<!quantize)(?<!bi)(?<!q)linear|qlinear(?![a-z])|dense"
    r"|fully_?connected|mm$",
    re.IGNORECASE,
)
#: The advice on `slow-first` for a profiler that can be started in the middle of a program.
LATE_START_ADVICE = (
    "If the model had run before the recording began, this is probably the profiler's own start. "
    "Otherwise, run the model on dummy input at start-up, so that no request pays for this."
)


class FindingCode(StrEnum):
    """The values are public: docs/reference/findings.md explains each."""

    FALLBACK = "fallback"
    LEVEL_OVERHEAD = "level-overhead"
    UNBALANCED_CORES = "unbalanced-cores"
    MEMORY_BOUND = "memory-bound"
    IDLE = "idle"
    COPIES = "copies"
    MEMORY_TRAFFIC = "memory-traffic"
    COMMUNICATION = "communication"
    OUTSIDE_EXECUTOR = "outside-executor"
    WEIGHT_LOADS = "weight-loads"
    SCALAR_BOUND = "scalar-bound"
    HOST_BOUND = "host-bound"
    PARTITIONS = "partitions"
    INEFFICIENT_OPS = "inefficient-ops"
    SLOW_FIRST = "slow-first"
    OUTLIERS = "outliers"
    LATENCY_STEP = "latency-step"


class SummaryRole(Enum):
    """What a trace of tier `summary` says about the inferences before it."""

    #: Means or totals over all of them.
    WHOLE_RUN = auto()
    #: The last one's time by op type, which also covers the ops that it does not list.
    LAST_BY_TYPE = auto()
    #: The last one's time by graph node.
    LAST_BY_NODE = auto()


class Units(NamedTuple):
    """The attributes that hold the share of an op's time for which each unit of a core was busy.

    Where an op has several of one unit's, the largest counts.
    """

    load: tuple[str, ...] = ()
    matrix: tuple[str, ...] = ()
    vector: tuple[str, ...] = ()
    scalar: tuple[str, ...] = ()
    store: tuple[str, ...] = ()


class Counter(NamedTuple):
    """Attributes of ops that a viewer can plot over time."""

    #: A regular expression for their whole names.
    attributes: str
    unit: str
    #: A level, such as memory in use, holds from the op's end. Other values hold while it runs.
    is_level: bool = False


class TraitAttributes(NamedTuple):
    """Which attributes say how an op ran. A type and a shape may share one: "float[1, 3]"."""

    input_shape: str | None = None
    output_shape: str | None = None
    data_type: str | None = None
    kernel: str | None = None
    device: str = "npu.device"


class LayerNaming(NamedTuple):
    """How a runtime's ops point to the layers of a model file."""

    #: Regular expressions for what parts the names in a fused op's name, and for what the runtime
    #: adds to a layer's or a tensor's name. Affixes come off one at a time, until a layer is found.
    separators: str = ""
    affixes: str = ""
    #: A pattern for the names that the runtime makes up for ops that it has fused.
    made_up_names: str = ""
    #: Patterns for the types or names of ops that run no layer, such as a change of layout; of
    #: ops that may hold several products; and of those that run a whole partition of the model.
    inserted_ops: str = ""
    compound_ops: str = ""
    partition_ops: str = ""
    #: The attribute that holds the positions of an op's layers in the model.
    position_attribute: str | None = None
    #: Whether ops' types are not the model's, so that only products can confirm a position.
    has_own_types: bool = False
    #: Whether ops run in the order of the model's layers.
    keeps_order: bool = False
    #: A pattern for the types of a delegate's ops, which it names and numbers in its own way.
    delegate_ops: str = ""
    #: Why the right model may fail to match, and what to do about it.
    mismatch_note: str = ""
    #: Whether the runtime may compute a 32-bit model in fewer bits.
    picks_precision: bool = False
    #: Whether the ops' shapes are the model's, but for channels padded to a multiple of 16 or less.
    keeps_shapes: bool = False
    #: The attribute that has the op's data type, as in `brgconv_avx512_bf16` or `float[1, 8]`.
    precision_attribute: str | None = None


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class FormatHints:
    """What the analysis must know about one format.

    A *pattern* below is a regular expression for a whole name, in any letter case. An empty pattern
    matches nothing.
    """

    #: By finding code, what to try with this vendor's tools. It replaces the general advice.
    advice: Mapping[str, str] = field(default_factory=dict)
    #: By finding code and a pattern, advice for when the largest contributor matches that.
    advice_by_op: Mapping[tuple[str, str], str] = field(default_factory=dict)
    #: The tool's options that the advice and the notes suggest, each in a sentence of its own.
    suggested_options: tuple[str, ...] = ()

    #: Patterns for the op types, and the names of the levels, that only move or convert data.
    copy_ops: str = COPY_OPS
    copy_levels: str = ""
    #: A lane whose work is only enqueued, so that a later copy level is mostly the wait for it.
    async_lane: str | None = None
    #: Patterns for the op types that are DMA transfers, that exchange data with other devices, and
    #: that load weights from flash or other slow memory.
    dma_ops: str = ""
    communication_ops: str = ""
    weight_load_ops: str = ""
    #: A pattern for the op types that both compute and communicate. They count as computing.
    fused_communication_ops: str = ""
    #: A pattern for the op types that only wait for the device. A summary lists them as levels.
    wait_ops: str = ""
    #: Whether ops' measured starts are the device's, so that a gap between them is idle time.
    device_starts: bool = False
    #: If the host has ops too: queued spans of this tier, and all below them, ran on the device.
    device_tier: str = ""
    #: A pattern for the name of the level in which the runtime executes the graph.
    executor_level: str = ""
    #: Whether the levels time the same work from further and further in.
    nested_levels: bool = False
    #: A regular expression for what to leave off a level's name in a finding's evidence.
    level_suffix: str = ""
    units: Units = Units()  # noqa: RUF009 (a tuple)
    #: The vendor's own ratio of loading to computing. Where present, it overrules `units`.
    memory_bound_attribute: str | None = None
    #: The ops' attribute that holds the most bytes of memory that were in use so far.
    peak_memory_attribute: str | None = None
    #: What becomes counter tracks in Perfetto's own format. The first that matches applies.
    counters: tuple[Counter, ...] = ()

    #: The attribute that holds an op's node number, which tells ops of one name apart.
    node_attribute: str | None = None
    #: The attribute that lists the source ops of a fused op better than `npu.op.fused` does.
    fused_attribute: str | None = None
    #: If ops are instructions, to be summed by graph node: the prefix of their byte counters.
    node_counter_prefix: str | None = None
    summary_role: SummaryRole = SummaryRole.WHOLE_RUN
    #: Whether an averaged summary stands for one inference, and so gets findings as events.
    summary_has_findings: bool = False
    #: Whether a capture may give the length of every inference, but the ops of only some.
    partial_detail: bool = False
    #: Whether one model may run different ops each time. Otherwise those are another model's.
    dynamic_graph: bool = False
    #: Whether an inference may list as few as half of its model's ops.
    abridged_tables: bool = False
    #: Whether an op's output always has one shape, so that another shape is another model's.
    fixed_shapes: bool = False
    #: A pattern for the op type that every whole table begins with, if there is one.
    first_op: str = ""
    traits: TraitAttributes = field(default_factory=TraitAttributes)
    naming: LayerNaming = field(default_factory=LayerNaming)

    #: Notes for a summary: of a capture without boundaries, with cores, or with peak memory.
    synthetic_note: str | None = None
    cores_note: str | None = None
    memory_note: str | None = None
    #: For a capture that has only a latency: how to record its ops.
    no_ops_note: str | None = None
    #: For a capture that has only the time of its ops or of their launch: how to get the latency.
    no_latency_note: str | None = None
    #: For a capture whose ops were timed apart from the latency: what their times are.
    separate_pass_note: str | None = None
    #: For a capture whose times are not from the device: what they are, and how to get those.
    off_device_note: str | None = None
    #: Set for a runtime that marks no failure, but always runs its whole graph: the op types that
    #: are the exception. An inference with none of them that stops early has failed.
    branch_ops: str | None = None

    def without_options(self, text: str, in_use: Collection[str]) -> str:
        """Leave out each sentence that suggests an option which is in use already."""
        needless = [option for option in self.suggested_options if option in in_use]
        sentences = re.split(r"(?<=\.) ", text) if needless else [text]
        return " ".join(s for s in sentences if not any(option in s for option in needless))


DEFAULT_HINTS = FormatHints()


def matches(pattern: str, name: str) -> bool:
    return bool(pattern and re.fullmatch(pattern, name, re.IGNORECASE))


def is_weighted_layer(name: str) -> bool:
    """Whether an op's type or name is that of a convolution or a matrix product."""
    return bool(_WEIGHTED_LAYER.search(name))
