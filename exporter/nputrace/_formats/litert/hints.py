"""What the analysis must know about LiteRT."""

from nputrace._model.hints import COPY_OPS, Counter, Hints

HINTS = Hints(
    counters=(Counter(r"npu\.litert\.mem_kb", "KB"),),
    advice={
        "fallback": "The delegate did not take these ops. Check their types and quantisation "
        "against what it supports, and that --max_delegated_partitions does not stop it."
    },
    copy_ops=rf"{COPY_OPS}(?: \(.*)?",  # XNNPACK adds the layout: Transpose (ND, X32)
    no_ops_note="Run benchmark_model with --enable_op_profiling=true to see the ops. "
    "Even then, most delegates report only whole partitions.",
)
