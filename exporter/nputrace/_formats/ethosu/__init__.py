"""Arm Ethos-U: Vela's estimates and the firmware's counters. See docs/formats/ethosu.md."""

from nputrace._formats.ethosu.hints import HINTS
from nputrace._formats.interface import FormatEntry, Layout, deferred

_TABLE = "nng operator"
_COUNTERS = ("npu total", "ethosu_pmu_cycle_cntr")

FORMAT = FormatEntry(
    name="ethosu",
    hints=HINTS,
    own_prefix=r"I \[executorch:|INFO - ",
    profiler="Arm Ethos-U",
    reads="Vela's per-layer and summary CSV files and its console; the firmware's NPU counters",
    layouts=(
        Layout("layers", (_TABLE,), deferred(__name__, "vela_files.read_layers")),
        Layout("summary", ("passes_before_fusing",), deferred(__name__, "vela_files.read_summary")),
        Layout(
            "console",
            (_TABLE, "accelerator clock"),
            deferred(__name__, "vela_console.read"),
            headers=(_TABLE, "network summary for"),
        ),
        Layout("counters", _COUNTERS, deferred(__name__, "firmware.read")),
    ),
)
