"""Parse trtexec's JSON files.

`--exportProfile` has the number of runs, and then each layer's averages:

    [ { "count" : 40 }
    , { "name" : "stem/Conv + Relu", "timeMs" : 10, "averageMs" : 0.25, "percentage" : 100 } ]

`--exportTimes` has when each inference's input was copied, computed and copied back:

    [ { "startH2dMs" : 10, "h2dMs" : 0.25, "startComputeMs" : 10.25, "computeMs" : 2, ... } ]

Numbers have six significant digits. So the end times are ignored in favour of the durations, and
two times that agree to their last digit are taken for the same instant.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.printed_stats import printed_stats
from nputrace._formats.tensorrt.layers import PREFIX, EngineLayer, averaged_record
from nputrace._input.json_stream import JsonText, escaping_names
from nputrace._input.limits import check_spans
from nputrace._input.source import Source
from nputrace._input.values import flattened, integer, length_ns, to_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.identity import digest_of_times
from nputrace._model.records import Basis, Record, RunStart, Schedule, Span, Tier, shared_op

_DIGITS = 6
#: The percentages of a whole profile add up to at least this.
_WHOLE_PERCENT = 99
#: Each stage has a stream of its own, and goes by two names: the second is that of 7.x.
_STAGES = [
    (shared_op(name, Tier.LEVEL, lane=lane, schedule=Schedule.QUEUED), words)
    for name, lane, words in (
        ("input", "copies to the device", ("H2d", "In")),
        ("compute", "compute", ("Compute",)),
        ("output", "copies to the host", ("D2h", "Out")),
    )
]
_SWAPPED = {
    f"{edge}{word}Ms": f"{edge}{other}Ms"
    for edge in ("start", "end")
    for word, other in (("In", "Enq"), ("Enq", "In"))
}


def read_profile(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text = JsonText(source)
    profiles = text.arrays(lambda e: "averageMs" in e, diagnostics, escaping_names("timeMs"))
    for position, entries in enumerate(profiles):
        line, count, layers = text.line, None, list[EngineLayer]()
        for entry in entries:
            try:
                if "count" in entry and "name" not in entry:
                    count = integer(entry["count"])
                    continue
                name, average_ns = str(entry.pop("name")), length_ns(entry.pop("averageMs"), "ms")
            except (KeyError, ValueError):
                text.warn_of_entry(diagnostics)
                continue
            median = printed_stats("ms", median=entry.get("medianMs"))
            layers.append(EngineLayer(name, average_ns, dict(flattened(PREFIX, entry)) | median))
            check_spans(len(layers), "profile a smaller model", text.line)
        if layers:
            record = averaged_record(layers, count, line)
            record.error = "the profile stops early" if text.cut else None
            if count is None and _lacks_layers(layers):
                record.root.annotate({attr.BASIS: Basis.FRAGMENT.value})
            yield assign_key(record, position, may_grow=text.cut)


def _lacks_layers(layers: list[EngineLayer]) -> bool:
    percents = (layer.attributes.get(f"{PREFIX}.percentage") for layer in layers)
    return 0 < sum(p for p in percents if isinstance(p, int | float)) < _WHOLE_PERCENT


def read_times(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text, position = JsonText(source), 0
    for number, entries in enumerate(text.arrays(lambda e: "startComputeMs" in e, diagnostics)):
        first = position
        for entry in entries:
            try:
                # The key hashes the times before any swap, because stored keys were made so.
                root = _inference({**entry})
                key = digest_of_times(root)
                if _has_swapped_input(entry):
                    root = _inference({_SWAPPED.get(name, name): ms for name, ms in entry.items()})
            except (KeyError, TypeError, ValueError):
                text.warn_of_entry(diagnostics)
                continue
            if position == first:
                root.annotate({attr.RUN_START: RunStart.FIRST.value})
            yield assign_key(Record(root, key, f"benchmark {number}", text.line), position)
            position += 1


def _has_swapped_input(entry: dict[str, Any]) -> bool:
    """Return whether the input's and the enqueue's times are swapped, as 7.x may write them.

    The pair whose difference is nearer to `inMs` is the input's.
    """
    if not entry.keys() >= _SWAPPED.keys():
        return False
    input_misfit, enqueue_misfit = (
        abs(float(entry[f"end{word}Ms"]) - float(entry[f"start{word}Ms"]) - float(entry["inMs"]))
        for word in ("In", "Enq")
    )
    return enqueue_misfit < input_misfit


def _inference(entry: dict[str, Any]) -> Span:
    latency_ns, start_ns, cursor_ns = length_ns(entry.pop("latencyMs"), "ms"), 0, 0
    stages: list[Span] = []
    for op, words in _STAGES:
        word = next((word for word in words if f"start{word}Ms" in entry), words[0])
        began_ns = to_ns(str(entry.pop(f"start{word}Ms")), "ms")
        duration_ns = length_ns(entry.pop(f"{word.lower()}Ms"), "ms")
        entry.pop(f"end{word}Ms", None)
        if not stages:
            start_ns = began_ns
        elif abs(began_ns - cursor_ns) <= (step_ns := _step_ns(began_ns)):
            # It began as the previous stage ended. Rounding must not make it overrun the latency.
            latest_ns = start_ns + latency_ns - duration_ns
            began_ns = latest_ns if 0 < cursor_ns - latest_ns <= step_ns else cursor_ns
        stages.append(Span(op, duration_ns, began_ns))
        cursor_ns = began_ns + duration_ns
    op = shared_op("inference", Tier.INFERENCE)
    attributes = dict(flattened(PREFIX, entry))
    with suppress(KeyError, ValueError):
        began_ns, ended_ns = (to_ns(str(entry[f"{edge}EnqMs"]), "ms") for edge in ("start", "end"))
        if 0 <= ended_ns - began_ns < 2**62 and _step_ns(ended_ns) * 10 < latency_ns:
            attributes[attr.LAUNCH_NS] = ended_ns - began_ns
    return Span(op, latency_ns, start_ns, stages, attributes)


def _step_ns(time_ns: int) -> int:
    """Return the resolution of a time that was printed with six significant digits."""
    return int(10 ** max(len(str(abs(time_ns))) - _DIGITS, 0))
