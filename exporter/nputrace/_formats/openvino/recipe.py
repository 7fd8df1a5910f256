"""How `nputrace record` profiles OpenVINO's benchmark_app."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("benchmark_app",),
    options=("-report_type average_counters", "-report_folder {dir}"),
    files=("benchmark_*report.csv", "benchmark_*report.json"),
    console=False,
    needs="The options are benchmark_app's, and the device must have performance counters.",
)
