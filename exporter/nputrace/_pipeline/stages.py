"""The stages that every record goes through, in their order."""

from collections.abc import Callable, Iterable, Iterator

from nputrace._analysis.inference.findings import root_events
from nputrace._config import Settings
from nputrace._export.labels import with_layer_names
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import Record
from nputrace._model.traces import PlacedTrace
from nputrace._pipeline.calls import with_callers
from nputrace._pipeline.detail_budget import apply_detail_budget
from nputrace._pipeline.model_file import with_model_file
from nputrace._pipeline.parenting import BytesByTrace, parent_to_caller
from nputrace._timeline.traces import Origin, traces


def run_stages(
    records: Iterable[Record],
    origin: Origin,
    settings: Settings,
    diagnostics: Diagnostics,
    used: BytesByTrace,
    measure: Callable[[PlacedTrace], None] | None = None,
) -> Iterator[PlacedTrace]:
    """Turn records into traces that are ready to export.

    Findings and `measure` see each trace whole, before the detail budget removes any spans.
    """

    def with_findings() -> Iterator[PlacedTrace]:
        placed = traces(records, origin, settings, diagnostics)
        for trace in with_model_file(placed, settings, diagnostics):
            if settings.events:
                trace.events = root_events(trace)
            if measure:
                measure(trace)
            if settings.layer_names:
                trace.tree = with_layer_names(trace.tree)
            yield trace

    called = with_callers(apply_detail_budget(with_findings(), settings), settings, diagnostics)
    return parent_to_caller(called, settings, used)
