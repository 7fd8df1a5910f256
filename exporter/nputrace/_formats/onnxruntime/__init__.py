"""ONNX Runtime's profiler. docs/formats/onnxruntime.md describes the file and the mapping."""

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.onnxruntime.hints import HINTS

_MARKERS = ('_kernel_time"', '"model_run"', '"model_loading_', '"session_initialization"')

FORMAT = FormatEntry(
    name="onnxruntime",
    hints=HINTS,
    decisive_markers=('_kernel_time"',),
    profiler="ONNX Runtime",
    reads="the profile JSON of a session or of one run",
    layouts=(Layout("profile", _MARKERS, deferred(__name__, "records.read"), reads_events=True),),
)
