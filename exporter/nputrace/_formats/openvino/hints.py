"""What the analysis must know about OpenVINO."""

from nputrace._model.hints import Hints, TraitAttributes

HINTS = Hints(
    traits=TraitAttributes(kernel="npu.openvino.exec_type"),
    no_ops_note="Run benchmark_app with -pc to see the layers.",
)
