"""ST Edge AI's `validate` report. docs/formats/stedgeai.md describes it and the mapping."""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.stedgeai.hints import HINTS
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record

_HEADERS = ("st.ai profiling results", "inference time per node")
_MARKERS = (*_HEADERS, " ms by sample (")


def _decline(source: Source, _: Settings, __: Diagnostics) -> Iterator[Record]:
    cause = "this is a report of ST's `validate`, but it has no block `ST.AI Profiling results`"
    remedy = "the validation failed, or the tool is older than ST Edge AI Core; validate again"
    raise CaptureError(Code.NO_INFERENCE, cause, remedy)


FORMAT = FormatEntry(
    name="stedgeai",
    hints=HINTS,
    profiler="ST Edge AI",
    reads="the report of `stedgeai validate`, also in a log of CubeMX, AI Studio or the cloud",
    layouts=(
        Layout(
            "report",
            _MARKERS,
            deferred(__name__, "report.read"),
            headers=_HEADERS,
        ),
        Layout(
            "untimed", ("exec/report summary (validate",), _decline, last_resort=True, headers=()
        ),
    ),
)
