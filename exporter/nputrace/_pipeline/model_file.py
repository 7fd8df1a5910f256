"""Give a capture's traces what its model file says, or report why that file cannot be used."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from nputrace._config import Settings, as_text
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Tier
from nputrace._model.traces import PlacedTrace


def with_model_file(
    traces: Iterable[PlacedTrace], settings: Settings, diagnostics: Diagnostics
) -> Iterator[PlacedTrace]:
    """Yield every trace, with its layers and work where the model file fits it."""
    if settings.graph:
        traces = _with_graph(traces, settings.graph, settings, diagnostics)
    given = {attr.PEAK_GMACS: settings.peak_gmacs, attr.PEAK_GBPS: settings.peak_gbps}
    peaks = {name: float(peak) for name, peak in given.items() if peak}
    for trace in traces:
        if peaks and trace.tier is not Tier.SETUP:
            trace.tree.annotate(peaks)
        yield trace


def _with_graph(
    traces: Iterable[PlacedTrace], path: Path, settings: Settings, diagnostics: Diagnostics
) -> Iterator[PlacedTrace]:
    """Add the model file's layers and work to each trace that it fits.

    A capture may hold several models, so the file is refused only if it fits none of them.
    """
    from nputrace._graph.files import GraphError, read_graph
    from nputrace._pipeline.op_layers import add_work, has_ops

    name, refusal, has_fitted = as_text(path.name), None, False
    for trace in traces:
        # Without ops, nothing can show that the file is another model's.
        if trace.tier is not Tier.SETUP and not trace.part and (not refusal or has_ops(trace)):
            try:
                add_work(trace, read_graph(path), name)
                has_fitted |= has_ops(trace)
            except GraphError as error:
                refusal = refusal or error
            except (ArithmeticError, LookupError, TypeError, ValueError):
                refusal = refusal or GraphError("has layers that contradict their own types")
        yield trace
    if refusal and not has_fitted:
        cause = f"the model file {name} {refusal.cause}"
        if "graph" in settings.pinned and not settings.watched_tree:
            diagnostics.fail(CaptureError(Code.GRAPH, cause, refusal.remedy))
        else:
            diagnostics.warn(Code.GRAPH, cause, refusal.remedy)
