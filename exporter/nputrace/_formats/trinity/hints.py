"""What the analysis must know about Trinity."""

from nputrace._model.hints import Counter, FormatHints, SummaryRole

HINTS = FormatHints(
    advice={
        "memory-traffic": "Shrink the tensors of the nodes that move the most DRAM bytes, so that "
        "they stay in SRAM. `nputrace summary` lists the nodes when the .tvn is beside the capture."
    },
    device_starts=True,
    dma_ops=".*DMA_.*",
    node_counter_prefix="npu.trinity.",
    summary_role=SummaryRole.LAST_BY_NODE,
    counters=(Counter(r"npu\.trinity\.[ds]ram_(?:read|write)_bytes", "bytes"),),
)
