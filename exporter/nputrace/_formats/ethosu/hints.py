"""What the analysis must know about Ethos-U."""

from nputrace._model.hints import Counter, FormatHints, LayerNaming, Units

HINTS = FormatHints(
    naming=LayerNaming(
        affixes=r"_(?:reduce_sum|[a-z]+)\d+$",
        mismatch_note="Vela names only the layers whose tensors have names",
    ),
    advice={
        "fallback": "Vela's warnings give the reason for each, and --supported-ops-report lists "
        "its limits. Quantise the whole model to int8 or int16. Time what stays on the CPU on a "
        "board, with TensorFlow Lite Micro's profiler.",
        "partitions": "Replace the operators that Vela leaves on the CPU. Its warnings name them.",
        "memory-bound": "Check that --system-config and --memory-mode describe your board. Keep "
        "the weights in faster memory, or give Vela more SRAM with --arena-cache-size.",
    },
    units=Units(load=("npu.ethosu.memory_share",), matrix=("npu.ethosu.compute_share",)),
    counters=(Counter(r"npu\.ethosu\.(?:staging|sram)_usage", "bytes"),),
    no_ops_note="Vela estimates each layer with --verbose-performance.",
    no_latency_note="Only the NPU's time is counted. Ops that run on the CPU add to it.",
    off_device_note="Vela estimates only the NPU's time, so an op on the CPU counts as 0. It may "
    "divide one operator of the model into many ops.",
)
