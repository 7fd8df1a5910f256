"""Parse `benchmark_report`, which has the model, the device and the latency, but no layers.

    Command line parameters
    -m;models/birdsong.xml
    Execution results
    latency (ms);3.41

Of the command line, only the model and the report type are used.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import NamedTuple

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.printed_stats import latency_record, printed_stats
from nputrace._input.json_stream import member
from nputrace._input.lines import lines
from nputrace._input.source import Source, open_file
from nputrace._input.values import cell_attributes, length_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record, Value

PREFIX = "npu.openvino"

_COUNTERS = re.compile(r"benchmark_(\w+)_report")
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


class RunInfo(NamedTuple):
    model: str | None
    attributes: dict[str, Value]


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    """It is a capture of its own only if the run was asked for no counters."""
    sections = _sections(source)
    if not sections["execution_results"]:
        return
    is_alone = sections["cmd_options"].get("report_type") == "no_counters"
    if not (record := latency_only(_run_info(sections), None) if is_alone else None):
        cause = "this is benchmark_app's summary, which has no layers"
        remedy = "give the counters report that -report_type average_counters writes beside it"
        raise CaptureError(Code.COMPANION, cause, remedy)
    is_whole = f"{PREFIX}.throughput" in (record.root.attributes or ())
    yield assign_key(record, 0, may_grow=not is_whole)


def latency_only(run: RunInfo, line: int | None) -> Record | None:
    """Releases before 2022 print only the median, which then stands for the mean."""
    minimum, maximum, mean, median = (
        run.attributes.get(f"{PREFIX}.{in_csv}", run.attributes.get(f"{PREFIX}.{in_json}"))
        for in_csv, in_json in _LATENCIES
    )
    first = run.attributes.get(f"{PREFIX}.first_inference_time_ms")
    spread = printed_stats("ms", minimum=minimum, maximum=maximum, median=median, first=first)
    with suppress(ValueError):
        mean_ns = length_ns(median if mean is None else mean, "ms")
        return latency_record(mean_ns, run.attributes | spread, line, run.model)
    return None


def read_beside(source: Source) -> RunInfo:
    """What the summary of the same run says. Each run overwrites it."""
    if source.path and (named := _COUNTERS.search(source.path.name)):
        path = source.path.with_name(_COUNTERS.sub("benchmark_report", source.path.name))
        with suppress(OSError, CaptureError), open_file(path, source.others) as summary:
            sections = _sections(summary)
            same_kind = named[1] in (sections["cmd_options"].get("report_type", named[1]), "sorted")
            if same_kind and abs(summary.modified_ns - source.modified_ns) <= _SAME_RUN_NS:
                source.companions.append(path)
                return _run_info(sections)
    return RunInfo(None, {})


def run_info(figures: dict[str, str], model_path: str = "") -> RunInfo:
    attributes = cell_attributes(PREFIX, figures.items())
    if device := attributes.pop(f"{PREFIX}.target_device", None):
        attributes[attr.DEVICE] = device
    count = attributes.get(f"{PREFIX}.total_number_of_iterations") or figures.get("iterations_num")
    model = PureWindowsPath(model_path).stem or None
    return RunInfo(model, attributes | printed_stats("ms", count=count))


def _run_info(sections: dict[str, dict[str, str]]) -> RunInfo:
    figures = sections["configuration_setup"] | sections["execution_results"]
    options = sections["cmd_options"]
    return run_info(figures, options.get("m") or options.get("path_to_model") or "")


def _sections(source: Source) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {name: {} for name in _SECTIONS.values()}
    if source.head().lstrip().startswith("{"):
        for name, section in sections.items():
            if isinstance(found := member(source, name), dict):
                section |= {k.lstrip("-"): str(v) for k, v in found.items() if type(v) is not list}
        return sections
    section = {}
    for line in lines(source):
        key, delimiter, value = line.text.rstrip(";").partition(";")
        if delimiter:
            section[key.lstrip("-")] = value
        else:
            section = sections.get(_SECTIONS.get(key, ""), {})
    return sections
