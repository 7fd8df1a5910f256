"""Qualcomm's QNN. docs/formats/qnn.md describes the layouts and the mapping."""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.interface import Binary, Format, Layout, deferred
from nputrace._formats.qnn.hints import HINTS
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record


def _is_raw_log(source: Source) -> bool:
    """The binary layout is not published, so this goes by the file's name too."""
    name = source.path.name if source.path else ""
    named = name.startswith("qnn-profiling-data") or name.endswith("_qnn.log")
    return named and source.is_binary()


def _decline(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    assert source.path
    if source.path.with_name(source.path.name.removesuffix("_qnn.log") + ".csv").exists():
        raise CaptureError(Code.COMPANION, "this is QNN's raw log", "give the CSV beside it")
    cause = "this is QNN's raw log, which only the vendor's tools can read"
    remedy = "run `qnn-profile-viewer --input_log FILE --output profile.csv`"
    raise CaptureError(Code.NOT_EXPORTED, cause, remedy)


FORMAT = Format(
    name="qnn",
    hints=HINTS,
    profiler="Qualcomm QNN",
    reads="the CSV of qnn-profile-viewer or of ONNX Runtime; the viewer's text; the QHAS summary",
    layouts=(
        Layout("table", ("event identifier", "sub-event"), deferred(__name__, "csv_report.read")),
        Layout("text", ("execute stats (average",), deferred(__name__, "text_report.read")),
        Layout("qhas", ('"htp_overall_summary"',), deferred(__name__, "qhas.read")),
    ),
    binaries=(Binary(_is_raw_log, _decline),),
)
