"""Parse `benchmark_report`, which has the model, the device and the latency, but no layers.

    Command line parameters
    -m;models/birdsong.xml
    Execution results
    latency (ms);3.41

Of the command line, only the model, its inputs' shapes and the options for counters are used.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from nputrace._config import Settings
from nputrace._formats.common.benchmark_runs import is_of_same_run
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.printed_stats import latency_record, printed_stats
from nputrace._input.json_stream import COPY_AGAIN, member
from nputrace._input.lines import lines_by_writer
from nputrace._input.siblings import sibling
from nputrace._input.source import Source, open_file
from nputrace._input.values import cell_attributes, length_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record, Value

PREFIX = "npu.openvino"

#: The group is the kind of counters, which the summary's own name lacks.
_REPORT = re.compile(r"benchmark_(?:(\w+)_)?report")
_REPORT_TYPES = ("detailed_counters", "average_counters", "sort_detailed_counters")
#: What `-pcsort` writes, besides the report type's own file.
_SORTED = "sorted"
_PRINTS_COUNTERS = {"pc", "perf_counts", "pcsort", "perf_counts_sort"}
_SECTIONS = {
    "Command line parameters": "cmd_options",
    "Configuration setup": "configuration_setup",
    "Execution results": "execution_results",
}
#: Each figure's names in the CSV and in the JSON.
_LATENCIES = [(f"{name}_latency", f"latency_{name}") for name in ("min", "max", "avg")]
_LATENCIES += [("latency_ms", "latency_median")]
#: A report that is older or newer than this was left by another run.
_SAME_RUN_NS = 60 * 10**9
#: Latencies are printed in hundredths of a millisecond.
_ROUNDING_NS = 5000


class RunInfo(NamedTuple):
    model: str | None
    attributes: dict[str, Value]
    #: Whether the latency in `attributes` may be used as the inference's duration.
    gives_latency: bool = True


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    """Yield the latency of a `benchmark_report` as an inference without ops.

    If the counter report of the same run is an input too, this file is read with that instead.
    """
    sections = _sections(source)
    if not sections["execution_results"]:
        return
    report_type = sections["cmd_options"].get("report_type")
    kinds = (report_type,) if report_type else _REPORT_TYPES
    _leave_to(source, _reports_beside(source, (*kinds, _SORTED)))
    if not (record := latency_only(_run_info(sections), None)):
        cause = "this is benchmark_app's summary, but it stops before the latency"
        raise CaptureError(Code.CUT_SHORT, cause, COPY_AGAIN)
    if report_type in _REPORT_TYPES or _PRINTS_COUNTERS & sections["cmd_options"].keys():
        record.root.annotate({attr.OPTIONS: ("-pc",)})
    is_whole = f"{PREFIX}.throughput" in (record.root.attributes or ())
    yield assign_key(record, 0, may_grow=not is_whole)


def _reports_beside(source: Source, kinds: tuple[str, ...]) -> list[Path]:
    """Return the counter reports of these kinds that the same run wrote, if they are inputs."""
    if not (source.path and (named := _REPORT.search(source.path.name))):
        return []
    names = (source.path.name.replace(named[0], f"benchmark_{kind}_report") for kind in kinds)
    paths = filter(None, (sibling(source, name) for name in names))
    return [path for path in paths if is_of_same_run(source, path, _SAME_RUN_NS)]


def _leave_to(source: Source, reports: list[Path]) -> None:
    """Skip this file by raising, if any of these counter reports will read it as its companion."""
    if reports:
        source.affects += reports
        cause = f"this report is read as a part of {reports[0].name}"
        raise CaptureError(Code.COMPANION, cause, "convert it alone to see it apart")


def latency_only(run: RunInfo, line: int | None) -> Record | None:
    """Return an inference without ops for a run's mean latency, or None if it has no latency.

    Releases before 2022 print only the median, which then stands for the mean.
    """
    minimum, maximum, mean, median = (
        run.attributes.get(f"{PREFIX}.{in_csv}", run.attributes.get(f"{PREFIX}.{in_json}"))
        for in_csv, in_json in _LATENCIES
    )
    first = run.attributes.get(f"{PREFIX}.first_inference_time_ms")
    spread = printed_stats("ms", minimum=minimum, maximum=maximum, median=median, first=first)
    with suppress(ValueError):
        mean_ns = length_ns(median if mean is None else mean, "ms")
        record = latency_record(mean_ns, run.attributes | spread, line, run.model)
        record.resolution_ns = _ROUNDING_NS
        return record
    return None


def read_beside(source: Source) -> RunInfo:
    """Return what the `benchmark_report` beside a counter report says about the same run.

    Each run overwrites that file, so one from another run is ignored. If it is not an input itself,
    it gives the model and the device, but not the latency.
    """
    if not (source.path and (named := _REPORT.search(source.path.name)) and named[1]):
        return RunInfo(None, {})
    if named[1] == _SORTED:
        _leave_to(source, _reports_beside(source, _REPORT_TYPES))
    source.companions += _reports_beside(source, (_SORTED,))
    path = source.path.with_name(source.path.name.replace(named[0], "benchmark_report"))
    with suppress(OSError, CaptureError), open_file(path, source.others) as summary:
        sections = _sections(summary)
        same_kind = named[1] in (sections["cmd_options"].get("report_type", named[1]), _SORTED)
        if same_kind and abs(summary.modified_ns - source.modified_ns) <= _SAME_RUN_NS:
            source.companions.append(path)
            return _run_info(sections)._replace(gives_latency=source.others.is_input(path))
    return RunInfo(None, {})


def run_info(figures: dict[str, str], model_path: str = "") -> RunInfo:
    attributes = cell_attributes(PREFIX, figures.items())
    if device := attributes.pop(f"{PREFIX}.target_device", None):
        attributes[attr.DEVICE] = device
    if shapes := attributes.pop(f"{PREFIX}.input_shapes", None):
        attributes[attr.INPUT_SHAPES] = shapes
    count = attributes.get(f"{PREFIX}.total_number_of_iterations") or figures.get("iterations_num")
    model = PureWindowsPath(model_path).stem or None
    return RunInfo(model, attributes | printed_stats("ms", count=count))


def _run_info(sections: dict[str, dict[str, str]]) -> RunInfo:
    figures = sections["configuration_setup"] | sections["execution_results"]
    options = sections["cmd_options"]
    batch = options.get("b") or options.get("batch_size")
    shapes = options.get("data_shape") or options.get("shape") or (batch and f"[{batch},...]")
    figures |= {"input shapes": shapes} if shapes else {}
    return run_info(figures, options.get("m") or options.get("path_to_model") or "")


def _sections(source: Source) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {name: {} for name in _SECTIONS.values()}
    if source.head().lstrip().startswith("{"):
        for name, section in sections.items():
            if isinstance(found := member(source, name), dict):
                section |= {k.lstrip("-"): str(v) for k, v in found.items() if type(v) is not list}
        return sections
    section = {}
    for line in lines_by_writer(source):
        key, delimiter, value = line.text.rstrip(";").partition(";")
        if delimiter or key.startswith("-"):  # an option need have no value
            section[key.lstrip("-")] = value
        else:
            section = sections.get(_SECTIONS.get(key, ""), {})
    return sections
