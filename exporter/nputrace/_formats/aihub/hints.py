"""What the analysis must know about AI Hub."""

from nputrace._model.hints import FormatHints, LayerNaming

HINTS = FormatHints(
    naming=LayerNaming(inserted_ops="Input|Output", picks_precision=True),
    advice={
        "fallback": "The job's runtime log says why the NPU declined each layer. For quantisation "
        "at the model's inputs and outputs, compile with --quantize_io.",
        "partitions": "Replace the layers that run on the CPU, or move them to the start or end "
        "of the model. The job's runtime log says why the NPU declined each.",
    },
    separate_pass_note="Each layer's time is its own minimum, and their sum is not the latency.",
    no_ops_note="The job reported no times for its layers.",
)
