"""Huawei Ascend's CANN profiler. docs/formats/ascend.md describes the layouts and the mapping.

Tables, timelines and databases each add to one `Capture`, which is then divided into inferences.
"""

from nputrace._formats.ascend import directories, markers
from nputrace._formats.ascend.hints import HINTS
from nputrace._formats.interface import Binary, Folders, Format, Layout, deferred

FORMAT = Format(
    name="ascend",
    hints=HINTS,
    profiler="Huawei Ascend",
    reads="JOB*, PROF_* and torch_npu directories; any one of their tables, timelines or databases",
    layouts=(
        Layout(
            "export",
            (*markers.HEADINGS, *markers.TIMELINE_MARKERS, '"cpu_op"'),
            deferred(__name__, "reader.read_text"),
        ),
        Layout("hiprof", markers.HIPROF_MARKERS, markers.refuse_report, last_resort=True),
    ),
    binaries=(Binary(markers.is_database, deferred(__name__, "reader.read_database")),),
    folders=Folders(directories.gather, deferred(__name__, "reader.read_folder")),
)
