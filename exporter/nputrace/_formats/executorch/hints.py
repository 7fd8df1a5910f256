"""What the analysis must know about ExecuTorch."""

from nputrace._model.hints import COPY_OPS, FormatHints

HINTS = FormatHints(
    advice={
        "fallback": "No delegate took these ops, so the runtime's own kernels ran them. "
        "get_delegation_info() in executorch.devtools.backend_debug lists them after lowering. "
        "Replace them, add a second partitioner such as XnnpackPartitioner, or link the optimised "
        "kernels.",
        "partitions": "The ops between the partitions split the model. Replace them with ops that "
        "the partitioner takes, or move them to the start or end of the model.",
        "copies": "Export the model in the memory format and the data type that the backend works "
        "in, such as torch.channels_last, and quantise its inputs and outputs.",
    },
    # The runtime's kernels never return views, so an op such as permute is `permute_copy`.
    copy_ops=rf"{COPY_OPS}(?: \(.*)?|(?:aten\.)?(?:\w+_copy|_?clone\w*)(?:\.\w+)?"
    r"|(?:de)?quantize_per_\w+",
    node_attribute="npu.executorch.instruction",
    no_ops_note="To see the ops, keep the event tracer's profiling level at kProfileAllEvents, and "
    "turn on the delegate's own profiling. Ethos-U reports only whole partitions.",
)
