"""Read the output of OpenVINO's benchmark_app, which docs/formats/openvino.md describes."""

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.openvino.hints import HINTS

_PRINTED = ("layertype:", "dumping statistics report", "execution devices:", "throughput:")
_HEADERS = ("performance counts", "total time:", "execution devices:", "throughput:")

FORMAT = FormatEntry(
    name="openvino",
    hints=HINTS,
    own_prefix=r"\[(?: [A-Z]+ \]|Step )",
    profiler="OpenVINO",
    reads="benchmark_app's counter reports as CSV or JSON; its log's -pc table or latency",
    layouts=(
        Layout("csv", ("execstatus",), deferred(__name__, "counter_reports.read_csv")),
        Layout(
            "json",
            ('"detailed_performance"', '"avg_performance"'),
            deferred(__name__, "counter_reports.read_json"),
        ),
        Layout("console", _PRINTED, deferred(__name__, "console.read"), headers=_HEADERS),
        Layout(
            "statistics",
            ("configuration setup", '"configuration_setup"'),
            deferred(__name__, "benchmark_report.read"),
            last_resort=True,
        ),
    ),
)
