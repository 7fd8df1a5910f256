"""Speed up reading a large timeline, by skipping the events that cannot affect the output.

A timeline has about fifteen events for each op. If the op table already says which step each op is
in, only the steps and the host calls that enclose a step's ops are needed. The other events are
validated in bulk with msgspec, which is not installed on 32-bit Arm, and are then dropped.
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
    """Filters a timeline's events, keeping those that mark an inference or may enclose its ops."""

    def __init__(self, shortest_work_ns: int) -> None:
        self._long_us = shortest_work_ns / 1000 - 1
        #: Whether each name marks an inference. The first event of any name is kept.
        self._names: dict[str, bool] = {}
        self._retry_at = 0

    def events(self, text: JsonText) -> Iterator[dict[str, Any]]:
        """Read ahead in the JSON text in large blocks, and yield only the events worth keeping.

        Stop before a block that has an invalid event, and leave it to the ordinary parser. Call
        this only between two items of `text.objects`.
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
