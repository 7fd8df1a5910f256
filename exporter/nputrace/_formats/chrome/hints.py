"""What the analysis must know about the frameworks that write Chrome traces."""

from nputrace._model.hints import COPY_OPS, LATE_START_ADVICE, Counter, FormatHints, TraitAttributes
from nputrace._model.records import Tier

HINTS = FormatHints(
    counters=(Counter(r"npu\.chrome\.memory_bandwidth_gb_s", "GB/s"),),
    traits=TraitAttributes(input_shape="npu.chrome.input_dims", data_type="npu.chrome.input_type"),
    copy_ops=rf"(?:aten::)?(?:{COPY_OPS}|Copy_|TransData)(?: \(.*)?|Memcpy .*",
    communication_ops="(?:nccl|rccl|gloo:|c10d::|hcom).*",
    device_starts=True,
    dynamic_graph=True,
    device_tier=Tier.CORE,
    advice={"slow-first": LATE_START_ADVICE},
    advice_by_op={
        ("idle", "idle during .*DataLoader.*"): "The device waits for its input. Load the next "
        "batch while it works: raise the DataLoader's num_workers, and set pin_memory."
    },
    no_latency_note="To measure the latency, wait for the device at the end of each step, as "
    "torch.cuda.synchronize() does.",
    memory_note="The memory is what PyTorch counted as allocated, on the device that had most.",
    synthetic_note="Pauses between inferences count as gaps, until --split-on divides it.",
)
