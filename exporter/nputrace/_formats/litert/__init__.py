"""Read the profiles of LiteRT (TensorFlow Lite), which docs/formats/litert.md describes."""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.litert.hints import HINTS
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record


def _refuse_protobuf(source: Source) -> None:
    """Refuse the protobuf op profile, known by its first field and by a set-up step's name."""
    if source.stored(0, 1) in b"\x0a\x12" and b"\x0fAllocateTensors" in source.stored(0, 4096):
        cause = "this is LiteRT's op profile as protobuf"
        raise CaptureError(Code.UNSUPPORTED, cause, "run it with --op_profiling_output_mode=csv")


def _decline_tensorflow(source: Source, _: Settings, __: Diagnostics) -> Iterator[Record]:
    cause = "this is the log of TensorFlow's own benchmark_model, not LiteRT's"
    remedy = (
        "convert the model to .tflite and run LiteRT's with --enable_op_profiling=true, "
        "or save a Chrome trace with tensorflow.python.client.timeline"
    )
    raise CaptureError(Code.UNSUPPORTED, cause, remedy)


FORMAT = FormatEntry(
    name="litert",
    hints=HINTS,
    own_prefix=r".*stat_summarizer\.cc:",  # it shows that the table is TensorFlow's
    profiler="LiteRT (TensorFlow Lite)",
    reads="benchmark_model's op profile as text or CSV, or its latency; LiteRT 2's summary",
    layouts=(
        Layout(
            "report",
            ("= run order =", "times called", "inference timings in us", "inference (avg):"),
            deferred(__name__, "parser.read"),
            headers=("= run order =", "node type", "inference timings in us", "inference (avg):"),
        ),
        Layout(
            "tensorflow",
            ("stat_summarizer.cc:", "tensorflow/tools/benchmark/benchmark_model.cc:"),
            _decline_tensorflow,
            last_resort=True,
        ),
    ),
    binaries=(_refuse_protobuf,),
)
