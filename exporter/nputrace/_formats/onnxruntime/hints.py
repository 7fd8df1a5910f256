"""What the analysis must know about ONNX Runtime."""

from nputrace._model.hints import COPY_OPS, Counter, FormatHints, LayerNaming, TraitAttributes
from nputrace._model.records import Tier

HINTS = FormatHints(
    naming=LayerNaming(
        affixes=r"(?:_(?:bn|mul))?_nchwc$|_token_\d+$|/\w+(?:Fusion|Transformer)\w*/?$|^fused "
        r"|^InsertedPrecisionFreeCast_",
        made_up_names=r"(?:[a-z]+(?:_\d+)?|fused |/\w+/)(?:_token_\d+)?",
        inserted_ops=r"Reorder(?:In|Out)put|Memcpy(?:From|To)Host|Transpose_token_\d+|Cast"
        r"|.*/duplicated(?:_token_\d+)?",
        compound_ops=r"\w*Attention",
        partition_ops=r"\w+ExecutionProvider_.*|TRTKernel_.*|OpenVINO-EP-.*",
        keeps_shapes=True,
        precision_attribute="npu.onnxruntime.output_type_shape",
    ),
    branch_ops="If|Loop|Scan|BeamSearch|GreedySearch|Sampling",
    counters=(
        Counter(r"npu\.onnxruntime\.mem_(?:bytes_in_use|arena_held)", "bytes", is_level=True),
    ),
    traits=TraitAttributes(
        input_shape="npu.onnxruntime.input_type_shape",
        output_shape="npu.onnxruntime.output_type_shape",
        data_type="npu.onnxruntime.input_type_shape",
    ),
    advice={
        "fallback": "The execution provider did not take these nodes, and log_severity_level = 0 "
        "shows where each went. Give them fixed shapes and data types that it supports, or export "
        "the model with other ops.",
        "outside-executor": "Inputs and outputs are copied there, and on a GPU the run also waits "
        "there for kernels that its nodes only enqueued, so the nodes' times are too short. Use "
        "I/O binding to keep data on the device, and time kernels with the device's profiler.",
    },
    copy_ops=rf"{COPY_OPS}|Reorder(?:In|Out)put|Memcpy .*",
    peak_memory_attribute="npu.onnxruntime.mem_in_use_peak",
    memory_note="The memory is that of the runtime's arena, which may not hold the weights.",
    device_starts=True,
    device_tier=Tier.OP,
    executor_level=".*Executor::Execute",
)
