"""What the analysis must know about Arm NN."""

from nputrace._model.hints import COPY_OPS, FormatHints, TraitAttributes

HINTS = FormatHints(
    traits=TraitAttributes(
        input_shape="npu.armnn.input_0.shape",
        output_shape="npu.armnn.output_0.shape",
        data_type="npu.armnn.input_0.data_type",
        device="npu.armnn.backend",
    ),
    advice={
        "fallback": "The preferred backend declined these layers, and Arm NN's warnings while it "
        "optimises the network say why. Change their data types or parameters to suit it."
    },
    copy_ops=rf"{COPY_OPS}|ConvertFp\d+ToFp\d+",
    copy_levels="CopyMemGeneric",
    async_lane="GpuAcc",
)
