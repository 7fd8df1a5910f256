"""Read the layer tables of Rockchip's RKNN, which docs/formats/rknn.md describes."""

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.rknn.hints import HINTS

_TABLE = ("inputoperator", "fullname", "up:0.0%")
_EXCERPTS = (
    "total time(us):",
    "layer id",
    "total operator elapsed",
    "timeratio(%)",
    "time ratio(%)",
    "0.0%/0.0%",
)
_HEADERS = (
    "optype",
    "fullname",
    "inputoperator",
    "up:0.0%",
    "layer id",
    "total time(us):",
    "total operator elapsed",
)

FORMAT = FormatEntry(
    name="rknn",
    hints=HINTS,
    own_prefix=r"[A-Z] RKNN\w* *:",
    profiler="Rockchip RKNN",
    reads="layer tables of eval_perf and of the runtime's log; eval_perf.csv; a total or ranking",
    layouts=(
        Layout(
            "report", (*_TABLE, *_EXCERPTS), deferred(__name__, "parser.read"), headers=_HEADERS
        ),
        Layout(
            "other_table",
            _TABLE,
            deferred(__name__, "parser.decline"),
            last_resort=True,
            headers=(),
        ),
    ),
)
