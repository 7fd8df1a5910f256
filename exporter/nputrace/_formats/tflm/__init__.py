"""TensorFlow Lite Micro's `MicroProfiler`. docs/formats/tflm.md describes the layouts."""

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.tflm.hints import HINTS

_HEADERS = ('"tag","ticks"', "total ticks across all events")
#: A spreadsheet drops the quotes, and may change the delimiter.
_RESAVED = tuple(
    f"tag{quote}{delimiter}{quote}ticks"
    for delimiter in (",", ", ", ";", "\t")
    for quote in ('"', "")
)
#: `Log()` prints no header, so a logger's prefix is learnt from rows that nearly every model has.
_USUAL_ROWS = ("conv_2d took", "fully_connected took", "softmax took", "ethos-u took")

FORMAT = FormatEntry(
    name="tflm",
    hints=HINTS,
    profiler="TensorFlow Lite Micro",
    reads="what MicroProfiler's Log, LogCsv or LogTicksPerTagCsv prints",
    layouts=(
        Layout(
            "log",
            (" ticks ( ms)", *_HEADERS, *_RESAVED),
            deferred(__name__, "records.read"),
            headers=(*_HEADERS, *_USUAL_ROWS),
        ),
    ),
)
