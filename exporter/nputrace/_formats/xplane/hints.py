"""What the analysis must know about XLA and TensorFlow."""

from nputrace._model.hints import COPY_OPS, FormatHints
from nputrace._model.records import Tier

HINTS = FormatHints(
    advice={
        "slow-first": "The first call of a jitted function compiles it, and so does each new "
        "input shape. If the model had run before the recording began, this is probably the "
        "profiler's own start.",
        "idle": "The device waits for the host. Put more of the step in one jax.jit or "
        "tf.function, keep data on the device, and launch the next step before waiting for this.",
        "copies": "Keep inputs and weights on the device, donate buffers that are overwritten, and "
        "give inputs the layout and the data type that the model uses.",
        "communication": "Shard the model so that less data crosses devices, or let XLA overlap "
        "collectives with computing (--xla_gpu_enable_latency_hiding_scheduler).",
    },
    copy_ops=rf"(?:wrapped_)?{COPY_OPS}(?:-start|-done)?|\w*copyBuffer\w*",
    communication_ops=r"(?:nccl|rccl).*|(?:all-(?:reduce|gather|to-all)|reduce-scatter"
    r"|collective-permute)(?:-start|-done)?",
    device_starts=True,
    dynamic_graph=True,
    device_tier=Tier.CORE,
    no_latency_note="To measure the latency, wait for the result inside each step, as "
    "block_until_ready() does.",
    synthetic_note="Pauses between inferences count as gaps. Put each inference in a "
    "jax.profiler.StepTraceAnnotation, or divide the profile with --split-on.",
)
