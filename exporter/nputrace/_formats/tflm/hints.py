"""What the analysis must know about TensorFlow Lite Micro."""

from nputrace._model.hints import FormatHints, LayerNaming

HINTS = FormatHints(
    naming=LayerNaming(keeps_order=True),
    advice={
        "fallback": "The accelerator's compiler left these ops on the CPU, and its warnings say "
        "why. Quantise the whole model to int8, with its inputs and outputs.",
        "partitions": "Replace the ops between the partitions with ones that the accelerator's "
        "compiler accepts. Its warnings name them.",
    },
    node_attribute="npu.tflm.index",
)
