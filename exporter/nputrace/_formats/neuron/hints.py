"""What the analysis must know about the Neuron runtime."""

from nputrace._model.hints import Counter, FormatHints, LayerNaming

HINTS = FormatHints(
    naming=LayerNaming(
        affixes="^location#.*",
        position_attribute="npu.neuron.locations",
        compound_ops="op#.*",
        picks_precision=True,
    ),
    advice={
        "level-overhead": "Each level pays for calling the next. Give each call more to do: use a "
        "larger batch, and replace the ops that divide the model into subgraphs.",
        "unbalanced-cores": "Compile the model with another --num-mdla, and compare. "
        "MTKNN_PER_OP_PROFILE=1 shows which ops the slowest core has.",
        "copies": "Compile with --suppress-input and --suppress-output, and have the application "
        "read and write the MDLA's own layout.",
    },
    copy_levels="(?:Input Pre|Output Post)process",
    device_starts=True,
    nested_levels=True,
    # A fused op lists only types, so it takes the locations to tell which ops they were.
    fused_attribute="npu.neuron.locations",
    summary_has_findings=True,
    partial_detail=True,
    no_ops_note="To see the ops, set MTKNN_PER_OP_PROFILE=1. On Neuron 7, compile with ncc-tflite "
    "-P3 and set MTKNN_PROFILING_LEVEL=3, which slows the model down.",
    counters=(Counter(r"npu\.neuron\.dram_bytes", "bytes"),),
)
