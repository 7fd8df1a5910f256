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
from nputrace._model.records import Basis, RawSpan, Record, RunStart, Schedule, Tier, shared_op
from nputrace._model.trees import leaves

_DIGITS = 6
#: The percentages of a whole profile add up to at least this.
_WHOLE_PERCENT = 99
_INFERENCE = shared_op("inference", Tier.INFERENCE)
#: Each stage has a stream of its own.
_STAGES = [
    shared_op("input", Tier.LEVEL, lane="copies to the device", schedule=Schedule.QUEUED),
    shared_op("compute", Tier.LEVEL, lane="compute", schedule=Schedule.QUEUED),
    shared_op("output", Tier.LEVEL, lane="copies to the host", schedule=Schedule.QUEUED),
]
#: The members with each stage's start, end and duration, and the same as 7.x names them.
_MEMBERS = [
    [(f"start{word}Ms", f"end{word}Ms", f"{word.lower()}Ms") for word in words]
    for words in (("H2d", "In"), ("Compute", "Compute"), ("D2h", "Out"))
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


def _inference(entry: dict[str, Any]) -> RawSpan:
    latency_ns, cursor_ns = length_ns(entry.pop("latencyMs"), "ms"), 0
    starts_ns: list[int] = []
    durations_ns: list[int] = []
    for members, older in _MEMBERS:
        start, end, duration = members if members[0] in entry else older
        began_ns, duration_ns = to_ns(entry.pop(start), "ms"), length_ns(entry.pop(duration), "ms")
        entry.pop(end, None)
        if starts_ns and abs(began_ns - cursor_ns) <= (step_ns := _step_ns(began_ns)):
            # It began as the previous stage ended. Rounding must not make it overrun the latency.
            latest_ns = starts_ns[0] + latency_ns - duration_ns
            began_ns = latest_ns if 0 < cursor_ns - latest_ns <= step_ns else cursor_ns
        starts_ns.append(began_ns)
        durations_ns.append(duration_ns)
        cursor_ns = began_ns + duration_ns
    attributes = dict(flattened(PREFIX, entry))
    with suppress(KeyError, ValueError):
        began_ns, ended_ns = to_ns(entry["startEnqMs"], "ms"), to_ns(entry["endEnqMs"], "ms")
        if 0 <= ended_ns - began_ns < 2**62 and _step_ns(ended_ns) * 10 < latency_ns:
            attributes[attr.LAUNCH_NS] = ended_ns - began_ns
    stages = leaves(_STAGES, durations_ns, starts_ns)
    return RawSpan(_INFERENCE, latency_ns, starts_ns[0], stages, attributes)


def _step_ns(time_ns: int) -> int:
    """Return the resolution of a time that was printed with six significant digits."""
    return int(10 ** max(len(str(abs(time_ns))) - _DIGITS, 0))
