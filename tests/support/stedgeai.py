"""Write reports as `stedgeai validate` does. All times are invented."""

BOARD = "stm32 family - 0x486 - STM32N6xx @800/400MHz"
PC = "x86_64, x86_64, Linux"
#: The type, the microseconds and the name.
EPOCHS = [
    ("epoch (EC)", 1500, "EpochBlock_1 -> 8"),
    ("epoch (SW)", 400, "EpochBlock_9"),
    ("epoch", 100, "EpochBlock_10"),
]
LAYERS = [
    ("Conv2D (0x103) - Conv2D", 1900, "ai_node_0"),
    ("NL (0x107) - Nonlinearity (relu)", 100, "ai_node_1"),
]


def report(nodes=EPOCHS, device=BOARD, between_us=0):
    total_ms = (sum(us for _, us, _ in nodes) + between_us) / 1000 or 0.018
    spread = f"{total_ms - 0.004:.3f}/{total_ms + 0.009:.3f}/0.003"
    lines = [
        "ST Edge AI Core v2.2.0-20266",
        "model file         :   /home/someone/detector.tflite",
        "model_name         :   detector",
        "Epochs details",
        "| epoch_9              |   SW   |     Softmax      |",
        f"  device.desc      :   {device}",
        '  ST.AI Profiling results v2.0 - "network"',
        "  nb sample(s)   :   10",
        f"  duration       :   {total_ms:.3f} ms by sample ({spread})",
    ]
    if nodes:
        lines += [
            "   Inference time per node",
            "   c_id    m_id   type           dur (ms)       %    cumul  CPU cycles    name",
        ]
        for number, (kind, us, name) in enumerate(nodes):
            figures = f"{us / 1000:.3f}   {us / 10 / total_ms:.1f}%   50.0%"
            lines.append(f"   {number}   -   {kind}   {figures}  [ 0  {us * 800:,}  0 ]   {name}")
        if between_us:
            lines.append(f"   n/a   n/a   Inter-nodal   {between_us / 1000:.3f}  1.0%  100.0%  n/a")
        lines.append(f"   total                            {total_ms:.3f}")
    return "\n".join([*lines, "  Statistic per tensor", ""])
