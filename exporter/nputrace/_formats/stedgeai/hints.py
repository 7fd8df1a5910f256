"""What the analysis must know about ST Edge AI."""

from nputrace._model.hints import FormatHints, LayerNaming

HINTS = FormatHints(
    naming=LayerNaming(
        affixes=r"^ai_node_\d+$",
        compound_ops="epoch.*",
        position_attribute="npu.stedgeai.m_id",
        has_own_types=True,
        mismatch_note="only a TFLite model's layers can be matched",
    ),
    advice={
        "fallback": "The CPU runs these epochs, wholly or in part. The compiler's table `Epochs "
        "details` names their operators: look those up in ST's list for the Neural-ART NPU, and "
        "move post-processing such as Softmax into the application.",
        "partitions": "Replace the operators of the software and hybrid epochs, so that the "
        "epoch controller can run more of the model without the CPU.",
    },
    no_ops_note="Validate on a board, with --mode target, to see the nodes.",
    off_device_note="This is the time on the PC that ran `validate`. It says nothing of the board.",
)
