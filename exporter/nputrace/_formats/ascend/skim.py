"""Check a timeline's events in bulk, and decode only those that can reach the output.

When the op table gives every op its step, the timeline adds only the steps and the host calls
that enclose a step's work. It has some fifteen other events for each op. This needs msgspec,
which is not installed on 32-bit Arm, where it has no wheels.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from nputrace._input.json_stream import JsonText, decode_plain

_Microseconds = Annotated[float, msgspec.Meta(ge=0, le=9e15)]
#: These mark inferences, however short they are.
_MARKS = ("ProfilerStep#", "Iteration ", "aclmdlExecute")


class _SkimmedEvent(msgspec.Struct, tag_field="ph", gc=False):
    pass


class _SliceEvent(_SkimmedEvent, tag="X", gc=False):
    name: str
    ts: _Microseconds
    dur: _Microseconds


class _FlowStart(_SkimmedEvent, tag="s", gc=False):
    id: msgspec.Raw
    ts: _Microseconds


class _FlowEnd(_FlowStart, tag="f", gc=False):
    pass


class _Counter(_SkimmedEvent, tag="C", gc=False):
    pass


class _Metadata(_SkimmedEvent, tag="M", gc=False):
    pass


_CHECKED = msgspec.json.Decoder(
    list[_SliceEvent | _FlowStart | _FlowEnd | _Counter | _Metadata], strict=False
)
_RAW = msgspec.json.Decoder(list[msgspec.Raw])


class Skimmer:
    """Passes over the events that neither mark an inference nor could enclose its ops."""

    def __init__(self, shortest_work_ns: int) -> None:
        self._long_us = shortest_work_ns / 1000 - 1
        #: Whether each name marks an inference. The first event of any name is kept.
        self._names: dict[str, bool] = {}
        self._retry_at = 0

    def events(self, text: JsonText) -> Iterator[dict[str, Any]]:
        """Consume the valid events ahead, and yield those that matter.

        Call this only between two items of `text.objects`.
        """
        while text.offset >= self._retry_at and (block := text.peek()):
            try:
                wanted = self._wanted(block)
            except (msgspec.DecodeError, ValueError, RecursionError):
                self._retry_at = text.offset + len(block)
                return
            text.skip()
            yield from wanted

    def _wanted(self, block: str) -> list[dict[str, Any]]:
        names, long_us, positions = self._names, self._long_us, []
        for position, event in enumerate(_CHECKED.decode(block)):
            if type(event) is _SliceEvent:
                if names.get(event.name, True) or event.dur >= long_us:
                    names[event.name] = any(mark in event.name for mark in _MARKS)
                    positions.append(position)
            elif type(event) is _Metadata:
                positions.append(position)
        raw = _RAW.decode(block) if positions else []
        return [decode_plain(bytes(raw[position]).decode()) for position in positions]
