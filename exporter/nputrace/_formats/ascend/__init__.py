"""Read the output of Huawei Ascend's CANN profiler, which docs/formats/ascend.md describes.

Tables, timelines and databases each add to one `AscendCapture`, which is then divided into
inferences.
"""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.ascend import markers
from nputrace._formats.ascend.hints import HINTS
from nputrace._formats.interface import Folders, FormatEntry, Layout, Reader, deferred
from nputrace._input.source import Source
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import Record

_SQLITE = b"SQLite format 3\0"


def _database_reader(source: Source) -> Reader | None:
    is_database = source.first_bytes(len(_SQLITE)) == _SQLITE
    return deferred(__name__, "reader.read_database") if is_database else None


def _read_export(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    """Read one exported Ascend file, which is a table or a timeline.

    An ordinary PyTorch trace looks much like a timeline, but yields nothing here, so that the
    Chrome reader can take it.
    """
    is_ours = not markers.is_any_trace(source) or markers.is_timeline(source)
    if is_ours or source.mentions([markers.MINDSPORE_MARKER]):
        yield from deferred(__name__, "reader.read_text")(source, settings, diagnostics)


FORMAT = FormatEntry(
    name="ascend",
    hints=HINTS,
    own_prefix=r"\[INFO\]",
    profiler="Huawei Ascend",
    reads="directories of msprof, torch_npu and MindSpore, or one of their files; ais_bench logs",
    layouts=(
        Layout(
            "export",
            (*markers.HEADINGS, *markers.TIMELINE_MARKERS, markers.MINDSPORE_MARKER, '"cpu_op"'),
            _read_export,
            reads_events=True,
        ),
        Layout("ais_bench", ("npu_compute_time (ms)",), deferred(__name__, "ais_bench.read")),
        Layout("hiprof", markers.HIPROF_MARKERS, markers.refuse_report, last_resort=True),
    ),
    binaries=(_database_reader, markers.refuse_raw_log),
    folders=Folders(
        deferred(__name__, "directories.gather"), deferred(__name__, "reader.read_folder")
    ),
)
