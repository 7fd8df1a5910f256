"""What the analysis must know about Ascend."""

from nputrace._model.hints import (
    COPY_OPS,
    LATE_START_ADVICE,
    Counter,
    FormatHints,
    TraitAttributes,
    Units,
)

_COLLECTIVES = "(?:AllReduce|AllGather|ReduceScatter|AllToAll)"
_MOE_EXCHANGES = "Moe(?:Distribute|LowLatency)(?:Dispatch|Combine)"


def _ratios(units: str) -> tuple[str, ...]:
    """Return every attribute name under which these hardware units' busy ratios may appear.

    `units` is a list of names with spaces between them. Chip generations spell the columns
    differently, and mixed cores have both an `aic_` and an `aiv_` column.
    """
    forms = ("{}", "{}_exe", "aic_{}", "aiv_{}")
    return tuple(f"npu.ascend.{form.format(u)}_ratio" for u in units.split() for form in forms)


HINTS = FormatHints(
    counters=(
        Counter(r"npu\.ascend\..*_ratio", "ratio"),
        Counter(r"npu\.ascend\..*_bw(?:_cube)?(?:_gb_s)?", "GB/s"),
        Counter(r"npu\.ascend\..*utilization_percent", "%"),
        Counter(r"npu\.ascend\.memory_total_bytes", "bytes"),
        Counter(r"npu\.ascend\.memory_total_kb", "KB"),
    ),
    traits=TraitAttributes(
        input_shape="npu.ascend.input_shapes",
        output_shape="npu.ascend.output_shapes",
        data_type="npu.ascend.input_data_types",
    ),
    advice={
        "fallback": "These ran on the AI CPU, often because the AI Core has no kernel for their "
        "data type. Try float16, float32 or int32 inputs, or an equivalent op.",
        "idle": "The host may be launching ops too slowly: run the model as a graph, and avoid "
        "reading results in the middle of it. `nputrace convert --host-calls` shows what the "
        "host did.",
        "communication": "Overlap it with computing, or send fewer and larger messages. It "
        "includes the wait for the slowest rank, so compare the ranks' captures first. For a "
        "mixture of experts, check that the experts' loads are even.",
        "slow-first": LATE_START_ADVICE,
    },
    # A kernel's name ends with its type.
    copy_ops=r"(?:aten::|aclnn\w+_|trans_)?"
    rf"(?:{COPY_OPS}|TransDataD?|TransposeD|Copy_|ViewCopy|TensorMove)|Memcpy .*",
    copy_levels="(?:GE )?(?:In|Out)put",
    device_starts=True,
    # MoE's dispatch and combine are all-to-alls that run on the vector cores, with their counters.
    # A fused kernel's collective is driven from the AI CPU, by a second kernel that runs beside it.
    communication_ops=rf"(?:aclnn\w+_)?(?:Hcom|Hccl|{_MOE_EXCHANGES}).*"
    rf"|(?!.*MatMul){_COLLECTIVES}.*|Broadcast|Send|Receive|.*Mc2AicpuKernel.*",
    fused_communication_ops=f".*{_COLLECTIVES}.*",
    # MTE2 loads from DDR, and MTE3 and the fixpipe store to it.
    units=Units(*map(_ratios, ("mte2", "mac cube", "vec", "scalar", "mte3 fixpipe"))),
    memory_bound_attribute="npu.ascend.memory_bound",
    partial_detail=True,
    synthetic_note="Pauses between inferences count as gaps, until --split-on divides it.",
    no_ops_note="Profile with msprof, or with ais_bench --profiler 1, to see the ops.",
)
