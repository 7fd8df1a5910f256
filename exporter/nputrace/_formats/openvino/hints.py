"""What the analysis must know about OpenVINO."""

from nputrace._model.hints import Hints, TraitAttributes

HINTS = Hints(
    traits=TraitAttributes(kernel="npu.openvino.exec_type"),
    suggested_options=("-pc",),
    no_ops_note="Run benchmark_app with -pc to see the layers. "
    "If it wrote a report of its counters, give the folder that has both reports.",
    no_latency_note="benchmark_app prints the latency after the layers, and writes it to "
    "benchmark_report. Give the whole log, or the folder that has both reports.",
)
