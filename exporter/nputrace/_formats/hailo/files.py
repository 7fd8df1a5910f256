"""Read the `--csv` files of `benchmark` and `run`, and the `--json` file of `run2`.

    net_name,fps,hw_only_fps,num_of_frames,num_of_frames_hw_only,hw_latency,overall_latency,...
    net,47.3,47.4,710,711,15.45,,...

    {"network_groups": [{"name": "net", "FPS": "47.3", "hw_latency": 15.45}]}

Latencies are in milliseconds.
"""

import re
from collections.abc import Iterable, Iterator

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.hailo.results import NetworkResult, record_of
from nputrace._input.json_stream import JsonText
from nputrace._input.source import Source
from nputrace._input.tables import PlainSchema, tables
from nputrace._input.values import snake_case
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import Record

_GROUPS = re.compile(r'"network_groups"\s*:\s*(?=\[)')
_TEXT_COLUMNS = ("net_name", "status_description")


def read_csv(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    return _records(_rows(source, diagnostics), diagnostics)


def read_json(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    return _records(_groups(source), diagnostics)


def _records(results: Iterable[NetworkResult], diagnostics: Diagnostics) -> Iterator[Record]:
    for position, result in enumerate(results):
        if record := record_of(result, diagnostics):
            yield assign_key(record, position)


def _rows(source: Source, diagnostics: Diagnostics) -> Iterator[NetworkResult]:
    for table in tables(source, _columns, diagnostics):
        for row in table.rows:
            figures = dict(zip(table.schema.headings, row.cells, strict=True))
            model = figures.pop("net_name") or None
            if figures.get("status", "0") not in ("0", "HAILO_SUCCESS"):
                figures["hw_latency"] = figures["overall_latency"] = ""
            yield NetworkResult(row.line, model, figures)


def _columns(headings: list[str]) -> PlainSchema | None:
    names = list(map(snake_case, headings))
    if not {"net_name", "hw_latency", "overall_latency"} <= {*names}:
        return None
    numbers = [column for column, name in enumerate(names) if name not in _TEXT_COLUMNS]
    # With a cell after the latencies, neither of them can have been cut.
    return PlainSchema(names, min(names.index("overall_latency") + 2, len(names)), numbers)


def _groups(source: Source) -> Iterator[NetworkResult]:
    """Yield each network group's result, without its file's path, which may hold a user's name."""
    text = JsonText(source)
    while text.seek(_GROUPS):
        line = text.line
        for group in text.value():
            if isinstance(group, dict) and "full_hef_path" in group:
                names = ("FPS", "hw_latency", "overall_latency")
                figures = {name.lower(): str(group[name]) for name in names if name in group}
                yield NetworkResult(line, str(group.get("name", "")) or None, figures)
