"""What the analysis must know about Ascend."""

from nputrace._model.hints import COPY_OPS, Hints, Pipes

# Each generation names its counters differently. MTE2 is the unit that loads from DDR.
_PIPES = ("mte2 mac vec", "mte2_exe mac_exe vec_exe", "aic_mte2 aic_mac aiv_vec")
_PIPES_OF_VECTOR_CORES = "aiv_mte2 aic_mac aiv_vec"

HINTS = Hints(
    advice={
        "fallback": "These ran on the AI CPU, often because the AI Core has no kernel for their "
        "data type. Try float16, float32 or int32 inputs, or an equivalent op.",
        "idle": "The host may be launching ops too slowly: run the model as a graph, and avoid "
        "reading results in the middle of it. `nputrace convert --host-calls` shows what the "
        "host did.",
    },
    # A kernel's name ends with its type.
    copy_ops=r"(?:aten::|aclnn\w+_|trans_)?"
    rf"(?:{COPY_OPS}|TransDataD?|TransposeD|Copy_|ViewCopy|TensorMove)|Memcpy .*",
    copy_levels="(?:GE )?(?:In|Out)put",
    device_starts=True,
    pipes=tuple(
        Pipes(*(f"npu.ascend.{name}_ratio" for name in names.split()))
        for names in (*_PIPES, _PIPES_OF_VECTOR_CORES)
    ),
    memory_bound_attribute="npu.ascend.memory_bound",
    partial_detail=True,
    synthetic_note="Pauses between inferences count as gaps, until --split-on divides it.",
)
