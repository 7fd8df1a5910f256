"""Any Chrome trace that no vendor's reader knows. docs/formats/chrome.md describes the mapping."""

from nputrace._formats.chrome.hints import HINTS
from nputrace._formats.interface import FormatEntry, Layout, deferred

FORMAT = FormatEntry(
    name="chrome",
    hints=HINTS,
    profiler="Any other Chrome trace",
    reads="trace event JSON, such as PyTorch's, JAX's and TensorFlow's",
    layouts=(
        Layout(
            "trace",
            ('"ph"',),
            deferred(__name__, "records.read"),
            last_resort=True,
            reads_events=True,
        ),
    ),
)
