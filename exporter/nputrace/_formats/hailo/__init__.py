"""The results of Hailo's `hailortcli`. docs/formats/hailo.md describes them and the mapping."""

from nputrace._formats.hailo.hints import HINTS
from nputrace._formats.interface import FormatEntry, Layout, deferred

_CONSOLE = (
    *("hw latency:", "latency (hw)", "(hw_only)", "| fps:", ": fps:"),
    *("> inference result:", "overall latency:"),
)

FORMAT = FormatEntry(
    name="hailo",
    hints=HINTS,
    profiler="Hailo",
    reads="what hailortcli's benchmark, run and run2 print; their CSV and JSON files",
    layouts=(
        Layout(
            "console",
            _CONSOLE,
            deferred(__name__, "console.read"),
            headers=("(hw_only)", "> inference result:", "measuring hw latency"),
        ),
        Layout("csv", ("hw_latency",), deferred(__name__, "files.read_csv")),
        Layout("json", ('"full_hef_path"',), deferred(__name__, "files.read_json")),
    ),
)
