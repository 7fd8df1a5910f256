"""Read the profiles of Qualcomm's QNN, which docs/formats/qnn.md describes."""

import re

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.qnn.hints import HINTS
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code

_LABEL = re.compile(rb"\((?:execute|finalize|load binary|deinit)\) time\0")


def _refuse_raw_log(source: Source) -> None:
    """Raise an error that says how to convert the file, if it is QNN's binary profiling log.

    The log's layout is unpublished, so it is recognised by its file name or by strings inside it.
    """
    name = source.path.name if source.path else ""
    if not source.is_binary() or source.head().startswith(("\x7fELF", "MZ")):
        return
    named = name.startswith("qnn-profiling-data") or name.endswith("_qnn.log")
    if not (named or _LABEL.search(source.first_bytes(1 << 18))):
        return
    if source.path and source.path.with_name(name.removesuffix("_qnn.log") + ".csv").exists():
        raise CaptureError(Code.COMPANION, "this is QNN's raw log", "give the CSV beside it")
    cause = "this is QNN's raw log, which only the vendor's tools can read"
    remedy = "run `qnn-profile-viewer --input_log FILE --output profile.csv`"
    raise CaptureError(Code.NOT_EXPORTED, cause, remedy)


FORMAT = FormatEntry(
    name="qnn",
    hints=HINTS,
    profiler="Qualcomm QNN",
    reads="qnn-profile-viewer's CSV, text, run trace, op trace and QHAS; ONNX Runtime's CSV",
    layouts=(
        Layout(
            "table",
            ("event identifier", "sub-event"),
            deferred(__name__, "csv_report.read"),
            headers=("event identifier",),
        ),
        Layout(
            "text",
            ("execute stats (average", "(execute) time :", "(execute) time):"),
            deferred(__name__, "text_report.read"),
            headers=("init stats", "execute stat"),
        ),
        Layout("qhas", ('"htp_overall_summary"',), deferred(__name__, "qhas.read")),
        Layout(
            "run_trace",
            ('"run_trace"',),
            deferred(__name__, "chrome_traces.read_run_trace"),
            reads_events=True,
        ),
        Layout(
            "op_trace",
            ('"op_trace"',),
            deferred(__name__, "chrome_traces.read_op_trace"),
            reads_events=True,
        ),
    ),
    binaries=(_refuse_raw_log,),
)
