"""What the analysis must know about RKNN."""

from nputrace._model.hints import Counter, FormatHints, LayerNaming, TraitAttributes

HINTS = FormatHints(
    naming=LayerNaming(
        affixes=r"^\w+:(?!:)|#\d+$|_2\w+$",
        inserted_ops=r"(?:In|Out)putOperator|(?:Reshape|Transpose):.*[_-](?:rs|tp)(?:#\d+)?",
        picks_precision=True,
        precision_attribute="npu.rknn.data_type",
    ),
    counters=(
        Counter(r"npu\.rknn\.rw_kb", "KB"),
        Counter(r"npu\.rknn\.(?:mac_usage|core\d_workload)_percent", "%"),
    ),
    abridged_tables=True,
    fixed_shapes=True,
    first_op="InputOperator",
    traits=TraitAttributes(
        input_shape="npu.rknn.input_shape",
        output_shape="npu.rknn.output_shape",
        data_type="npu.rknn.data_type",
    ),
    advice={
        "fallback": "Look these ops up in Rockchip's operator support list for your chip, and "
        "bring their shapes within its limits. Post-processing can move into the application."
    },
    no_ops_note="Call init_runtime with perf_debug=True to see the layers.",
)
