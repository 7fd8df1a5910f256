"""OpenVINO's benchmark_app. docs/formats/openvino.md describes the reports and the mapping."""

from nputrace._formats.interface import Format, Layout, deferred
from nputrace._formats.openvino.hints import HINTS

FORMAT = Format(
    name="openvino",
    hints=HINTS,
    profiler="OpenVINO",
    reads="benchmark_app's counter reports as CSV or JSON, with its benchmark_report",
    layouts=(
        Layout("csv", ("execstatus",), deferred(__name__, "counter_reports.read_csv")),
        Layout(
            "json",
            ('"detailed_performance"', '"avg_performance"'),
            deferred(__name__, "counter_reports.read_json"),
        ),
        Layout(
            "statistics",
            ("configuration setup", '"configuration_setup"'),
            deferred(__name__, "benchmark_report.decline"),
            last_resort=True,
        ),
    ),
)
