"""What the analysis must know about xcore."""

from nputrace._model.hints import COPY_OPS, FormatHints, SummaryRole, TraitAttributes

HINTS = FormatHints(
    abridged_tables=True,
    traits=TraitAttributes(kernel="npu.xcore.conv.kernel"),
    advice={
        "fallback": "These ran as reference kernels. Check that they are quantised to int8, and "
        "read the converter's warnings about them.",
        "weight-loads": "Raise --xcore-load-externally-if-larger, so that more weights stay in "
        "SRAM. Or serve them from the other tile or from DDR, with --xcore-write-weights-as-array "
        "or --xcore-weights-in-external-memory.",
    },
    advice_by_op={
        ("fallback", ".*CONV.*"): "The converter keeps a convolution's reference kernel when the "
        "optimised one would exceed its quantisation error threshold. Raise "
        "--xcore-conv-err-threshold from its default of 0.25, for example to 0.5. That costs "
        "accuracy, so measure the model's again."
    },
    copy_ops=rf"(?:OP_(?:XC_)?)?{COPY_OPS}",
    weight_load_ops="OP_XC_ld_(?:flash|weights).*",
    node_attribute="npu.xcore.node",
    summary_role=SummaryRole.LAST_BY_TYPE,
    summary_has_findings=True,
)
