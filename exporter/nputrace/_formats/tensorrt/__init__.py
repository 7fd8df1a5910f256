"""Read the output of NVIDIA TensorRT's trtexec, which docs/formats/tensorrt.md describes."""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.tensorrt.hints import HINTS
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record

_PRINTED = (
    *("=== profile (", "avg. time (ms)", "avg.(ms)"),
    *("latency: min = ", "compute time: min = ", "ms (end to end", "total compute time: "),
    "[i] gpu compute",
)


def _decline_running_averages(source: Source, _: Settings, __: Diagnostics) -> Iterator[Record]:
    cause = "this is trtexec's log, but it has only the running averages"
    remedy = "include the performance summary that follows them"
    raise CaptureError(Code.NO_INFERENCE, cause, remedy)


FORMAT = FormatEntry(
    name="tensorrt",
    hints=HINTS,
    own_prefix=r"(?:\[\d+/[\d/:-]+\] ?)?\[[VIWEF]\]|&&&& ",
    profiler="NVIDIA TensorRT",
    reads="trtexec's --exportProfile and --exportTimes files; its log's layer table or latency",
    layouts=(
        Layout("profile", ('"averagems"',), deferred(__name__, "run_folder.read_profile")),
        Layout("times", ('"startcomputems"',), deferred(__name__, "run_folder.read_times")),
        Layout("printed", _PRINTED, deferred(__name__, "console.read")),
        Layout("running", ("runs - gpu latency:",), _decline_running_averages, last_resort=True),
    ),
)
