"""Write Vela's outputs and the firmware's counters. All cycles are invented."""

#: The type, the type that Vela made of it, the target, the cycles, those of flash, and the name.
OPS = [
    ("Conv2D", "Conv2D", "NPU", 6000, 100, "stem/conv"),
    ("Conv2D", "Relu6", "NPU", 0, 0, "stem/conv"),
    ("Svdf", "Passthrough", "CPU", 0, 0, "<unnamed>"),
    ("FullyConnected", "FullyConnected", "NPU", 4000, 4000, "head/dense"),
]
_MEMORIES = ["SRAM AC", "DRAM AC", "OnFlash AC", "OffFlash AC"]
HEADINGS = [
    *("Original Operator", "NNG Operator", "Target", "Staging Usage", "Peak% (Staging)"),
    *("Op Cycles", "Network% (cycles)", "NPU", *_MEMORIES),
    *("MAC Count", "Network% (MAC)", "Util% (MAC)", "Name"),
]
OLDER_HEADINGS = [
    *("TFLite_operator", "NNG Operator", "SRAM Usage", "Peak%", "Op Cycles", "Network%", "NPU"),
    *(*_MEMORIES, "MAC Count", "Network%", "Util%", "Name"),
]


def _table(ops, older):
    """The older table has no row for the CPU, and a header for each subgraph instead."""
    total = sum(op[3] for op in ops)
    yield OLDER_HEADINGS if older else HEADINGS
    for op_type, made, target, cycles, flash, name in ops:
        if older and target == "CPU":
            yield OLDER_HEADINGS
            continue
        share = f"{100 * cycles / total if total else 100:.2f}"
        computing = cycles // 4 if flash == cycles else cycles
        figures = [288, "90.00", cycles, share, computing, 0, 0, 0, flash, 96, "2.25", "0.12"]
        yield [op_type, made, *[target] * (not older), *map(str, figures), name]


def layers_csv(ops=OPS, older=False):
    return "".join(",".join(row) + "\n" for row in _table(ops, older))


def summary_csv(cycles=10_000, hz=500_000_000):
    header = "experiment,network,accelerator_configuration,core_clock,passes_before_fusing"
    return f"{header},cycles_npu,cycles_total\ndefault,net,Ethos_U55_128,{hz}.0,4,7000,{cycles}\n"


def console(ops=OPS, older=False, table=True, total=True):
    rows = (" ".join(f"{cell:<10}" for cell in row) for row in _table(ops, older))
    lines = [*rows, ""] if table else []
    lines += [
        "Network summary for net",
        "Accelerator configuration               Ethos_U55_128",
        "Accelerator clock                                 500 MHz",
        "Total SRAM used                                  5.11 KiB",
        f"CPU operators = {sum(op[2] == 'CPU' for op in ops)} (25.0%)",
        f"NPU operators = {sum(op[2] == 'NPU' for op in ops)} (75.0%)",
    ]
    if total:
        lines += [
            f"Total cycles                        {sum(op[3] for op in ops):>9} cycles/batch",
            "Batch Inference time                 0.02 ms, 50000.00 inferences/s (batch size 1)",
        ]
    return "\n".join(lines) + "\n"


def kit(cycles=400_000):
    lines = [
        "Total number of inferences: 3",
        "Profile for Inference:",
        f"NPU ACTIVE: {cycles - 600} cycles",
        "NPU AXI0_RD_DATA_BEAT_RECEIVED: 125000 beats",
        f"NPU TOTAL: {cycles} cycles",
    ]
    return "".join(f"INFO - {line}\n" for line in lines)


def runner(cycles=900_000, inferences=2):
    lines = [
        f"NPU Inferences : {inferences}",
        "Ethos-U PMU report:",
        f"ethosu_pmu_cycle_cntr : {cycles}",
        "ethosu_pmu_cntr0 : 500",
        "Ethos-U PMU Events:[ETHOSU_PMU_NPU_IDLE]",
    ]
    return "".join(f"I [executorch:arm_perf_monitor.cpp:120] {line}\n" for line in lines)
