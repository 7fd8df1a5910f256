"""Read XMOS xcore's `TFLMC_XCORE_PROFILE` output, which docs/formats/xcore.md describes."""

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.xcore.hints import HINTS

_HEADERS = ("()...", "()\u2026")

FORMAT = FormatEntry(
    name="xcore",
    hints=HINTS,
    profiler="XMOS xcore",
    reads="console output of a model built with TFLMC_XCORE_PROFILE",
    layouts=(
        Layout(
            "profile", (*_HEADERS, " op_"), deferred(__name__, "records.read"), headers=_HEADERS
        ),
    ),
)
