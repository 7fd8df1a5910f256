"""What the analysis must know about QNN."""

from nputrace._model.hints import COPY_OPS, Counter, FormatHints, LayerNaming, TraitAttributes

HINTS = FormatHints(
    naming=LayerNaming(
        affixes=r"(?:_token_\d+)?_\d$|_token_\d+$",
        inserted_ops=r"Input|Output|Transpose_token_\d+(?:_\d)?|.*_n(?:chw|hwc)",
        picks_precision=True,
        precision_attribute="npu.qnn.data_type",
    ),
    counters=(Counter(r"npu\.qnn\.(?:dram|vtcm)_(?:read|write)", "bytes"),),
    advice={
        "level-overhead": "Try the burst performance mode and a low rpc_control_latency. "
        "Profiling each op may add to this time, so check it with basic profiling too."
    },
    # Most reports give no op types, but ONNX Runtime ends the name of a conversion with its type.
    copy_ops=rf"{COPY_OPS}|.*QuantizeLinear(?:_\d+)?",
    device_starts=True,
    nested_levels=True,
    level_suffix=r"( \(execute\))?( time)?$",
    traits=TraitAttributes(kernel="npu.qnn.htp_op_type", data_type="npu.qnn.data_type"),
    cores_note="A core's time is how long it was busy. Cores work in parallel.",
    no_ops_note="Profile with --profiling_level detailed to see the ops. "
    "Those of an optrace run are in its op trace and its QHAS summary.",
)
