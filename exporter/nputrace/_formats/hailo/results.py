"""Turn one network's result into an averaged inference, whichever output it came from.

The chip is a pipeline, so a latency is never derived from a throughput.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from nputrace._formats.common.printed_stats import latency_record, printed_stats
from nputrace._input.values import length_ns, typed
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Basis, RawSpan, Record, Tier, Timing, shared_op

_PREFIX = "npu.hailo"
_HOST = shared_op("host", Tier.LEVEL, Timing.AVERAGED)
_CHIP = shared_op("chip", Tier.SUBGRAPH, Timing.AVERAGED, attributes={attr.DEVICE: "Hailo"})


@dataclass(slots=True)
class NetworkResult:
    line: int
    model: str | None = None
    #: The text of each figure, under the name of its column in the CSV file of `benchmark`.
    figures: dict[str, str] = field(default_factory=dict)


def record_of(result: NetworkResult, diagnostics: Diagnostics) -> Record | None:
    """Return the result's inference, or else warn that it has no latency."""
    figures = dict(result.figures)
    chip_ns, overall_ns = (_ns(figures.pop(name, "")) for name in ("hw_latency", "overall_latency"))
    if not (chip_ns or overall_ns):
        cause = "hailortcli measured no latency, and none follows from frames per second"
        remedy = "run `hailortcli run --measure-latency`, or `run2 --measure-latency`"
        diagnostics.warn(Code.NO_INFERENCE, cause, remedy, result.line)
        return None
    about = printed_stats("ms", count=figures.pop("latency_frames", None))
    about |= {f"{_PREFIX}.{name}": typed(text) for name, text in figures.items() if text}
    if isinstance(fps := about.get(f"{_PREFIX}.fps"), int | float) and fps > 0:
        about[attr.THROUGHPUT] = float(fps)
    record = latency_record(overall_ns or chip_ns, about, result.line, result.model)
    if not overall_ns:
        record.root.annotate({attr.BASIS: Basis.OPS.value})
    elif chip_ns:
        record.root.children = [RawSpan(_HOST, overall_ns, children=[RawSpan(_CHIP, chip_ns)])]
    return record


def _ns(milliseconds: str) -> int | None:
    with suppress(ValueError):
        return length_ns(milliseconds, "ms")
    return None
