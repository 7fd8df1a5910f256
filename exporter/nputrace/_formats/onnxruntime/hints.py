"""What the analysis must know about ONNX Runtime."""

from nputrace._model.hints import COPY_OPS, Hints

HINTS = Hints(
    advice={
        "fallback": "The execution provider did not take these nodes, and log_severity_level = 0 "
        "shows where each went. Give them fixed shapes and data types that it supports, or export "
        "the model with other ops."
    },
    copy_ops=rf"{COPY_OPS}|Reorder(?:In|Out)put|Memcpy .*",
)
