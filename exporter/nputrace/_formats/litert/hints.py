"""What the analysis must know about LiteRT."""

from nputrace._model.hints import COPY_OPS, Counter, FormatHints, LayerNaming

HINTS = FormatHints(
    naming=LayerNaming(
        separators=", ",
        made_up_names="Delegate/.*",
        position_attribute="npu.litert.node",
        keeps_order=True,
        delegate_ops=r".* \(.*|(?-i:[a-z][a-z0-9_]*)",
        mismatch_note="XNNPACK merges the rows of its partitions, which --use_xnnpack=false avoids",
    ),
    counters=(Counter(r"npu\.litert\.mem_kb", "KB"),),
    advice={
        "fallback": "The delegate did not take these ops. Check their types and quantisation "
        "against what it supports, and that --max_delegated_partitions does not stop it.",
        "partitions": "The delegate's log names the ops that it declined: replace those, or move "
        "them to the start or end of the model. Compare with a lower --max_delegated_partitions.",
    },
    copy_ops=rf"{COPY_OPS}(?: \(.*)?",  # XNNPACK adds the layout: Transpose (ND, X32)
    no_ops_note="Run benchmark_model with --enable_op_profiling=true to see the ops, although "
    "most delegates report only whole partitions.",
    memory_note="The memory is the benchmark's own estimate of the model's footprint.",
    no_latency_note="benchmark_model prints the latency before the profile. Give the whole log.",
    suggested_options=("--enable_op_profiling",),
)
