"""`--exportTimes`: when each inference's input was copied, computed and copied back.

Numbers have six significant digits. So lengths come from the duration members, and two times that
agree to their last digit are taken for the same instant.
"""

from collections.abc import Iterator
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.tensorrt.layers import PREFIX
from nputrace._input.json_stream import JsonText
from nputrace._input.source import Source
from nputrace._input.values import flattened, length_ns, to_ns
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import Record, Schedule, Span, Tier, shared_op

_DIGITS = 6
#: Each stage has a stream of its own, and goes by two names: the second is that of 7.x.
_STAGES = [
    (shared_op(name, Tier.LEVEL, lane=lane, schedule=Schedule.QUEUED), words)
    for name, lane, words in (
        ("input", "copies to the device", ("H2d", "In")),
        ("compute", "compute", ("Compute",)),
        ("output", "copies to the host", ("D2h", "Out")),
    )
]


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text, position = JsonText(source), 0
    for number, entries in enumerate(text.arrays(lambda e: "startComputeMs" in e, diagnostics)):
        for entry in entries:
            try:
                root = _inference(entry)
            except (KeyError, ValueError):
                text.warn_of_entry(diagnostics)
                continue
            yield assign_key(Record(root, "", f"benchmark {number}", text.line), position)
            position += 1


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
            latest_ns = start_ns + latency_ns - duration_ns
            began_ns = latest_ns if 0 < cursor_ns - latest_ns <= step_ns else cursor_ns
        stages.append(Span(op, duration_ns, began_ns))
        cursor_ns = began_ns + duration_ns
    op = shared_op("inference", Tier.INFERENCE)
    return Span(op, latency_ns, start_ns, stages, dict(flattened(PREFIX, entry)))


def _step_ns(time_ns: int) -> int:
    """What the last printed digit of this time stands for."""
    return int(10 ** max(len(str(abs(time_ns))) - _DIGITS, 0))
