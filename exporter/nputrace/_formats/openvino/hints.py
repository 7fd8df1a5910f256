"""What the analysis must know about OpenVINO."""

from nputrace._model.hints import FormatHints, LayerNaming, TraitAttributes

HINTS = FormatHints(
    naming=LayerNaming(
        affixes=r"/(?:WithoutBiases|DequantizationMultiply)$|/sink_port_\d+$|_original$|\.\d$",
        made_up_names=r"[a-z]+_\d+",
        inserted_ops=r"Reorder|Parameter|Result|Convert_\d+",
        compound_ops="Subgraph|ScaledDotProductAttention|SDPA",
        mismatch_note="-pc cuts long names short, and a TFLite model's names are not kept",
        picks_precision=True,
        precision_attribute="npu.openvino.exec_type",
    ),
    traits=TraitAttributes(kernel="npu.openvino.exec_type"),
    suggested_options=("-pc",),
    no_ops_note="Run benchmark_app with -pc to see the layers. "
    "If it wrote a report of its counters, give the folder that has both reports.",
    no_latency_note="benchmark_app prints the latency after the layers, and writes it to "
    "benchmark_report. Give the whole log, or the folder that has both reports.",
)
