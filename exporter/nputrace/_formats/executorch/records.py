"""Read an ETDump as one run: a record for each method that was loaded or executed.

Arm's bare-metal runner has no files, and prints the dump into its log:

    #[RUN THIS]
    echo "bAEAABwAAABFRDAw..." | base64 -d >etdump.bin
"""

import binascii
import re
from collections.abc import Iterator
from itertools import count

from nputrace._config import Settings
from nputrace._formats.common.console_log import CAPTURE_AGAIN, assign_key
from nputrace._formats.common.whole_file import read_whole
from nputrace._formats.executorch import ETDUMP, etdump
from nputrace._formats.executorch.etdump import EtdumpEvent
from nputrace._formats.executorch.etrecord import BackendFinder, Backends
from nputrace._formats.executorch.spans import DELEGATE_CALL, OPERATOR_CALL, MethodSpans
from nputrace._input.limits import MAX_ETDUMP_BYTES
from nputrace._input.lines import lines
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import RawSpan, Record, RunStart, Tier, Value, shared_op

_EXECUTE, _STEP, _LOAD = "Method::execute", "Method::step", "Program::load_method"
_INFERENCE = shared_op("inference", Tier.INFERENCE)
_ECHO = re.compile(r'echo "([A-Za-z0-9+/]{16})')
_BASE64 = re.compile(r"[A-Za-z0-9+/=]*")
#: Events of XNNPACK, Vulkan and Qualcomm, which need an operating system and so have nanoseconds.
_HAS_NANOSECONDS = re.compile(rb" #1\0|ETVK_| \(us\)\0")
_ASSUMED_MHZ = 1000.0
#: A Cortex-M's cycle counter has 32 bits.
_COUNTER_PERIOD = 1 << 32
_MAX_TICKS = 1 << 62


def read_file(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    reading = _DumpReading(source, settings, diagnostics)
    for dump in etdump.split(read_whole(source, MAX_ETDUMP_BYTES, etdump.SHORTER_RUN)):
        yield from reading.records(dump, line=None)


def read_log(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    reading = _DumpReading(source, settings, diagnostics)
    for line, text, is_closed in _printed_dumps(source):
        try:
            # A cut text may end inside a group of four characters.
            data = binascii.a2b_base64(text if is_closed else text[: len(text) // 4 * 4])
            for dump in etdump.split(data):
                yield from reading.records(dump, line)
        except binascii.Error:
            cause = "the ETDump's base64 has lost or gained characters"
            diagnostics.warn(Code.DAMAGED, cause, CAPTURE_AGAIN, line)
        except CaptureError as error:  # the log's other dumps may be whole
            remedy = CAPTURE_AGAIN if error.remedy == etdump.COPY_AGAIN else error.remedy
            diagnostics.warn(error.code, error.cause, remedy, line)


def _printed_dumps(source: Source) -> Iterator[tuple[int, str, bool]]:
    """Yield the line number and the base64 of each dump in a log, and whether it is complete.

    A terminal may have wrapped the text over many lines.
    """
    first_line, pieces = 0, list[str]()
    for line in lines(source):
        position = 0
        echo = _ECHO.search(line.text)
        if pieces and (echo or not _continues(line.text)):
            yield first_line, "".join(pieces), False
            pieces = []
        if echo and ETDUMP.match(binascii.a2b_base64(echo[1])):
            first_line, position = line.number, echo.start(1)
        elif not pieces:
            continue
        if piece := _BASE64.match(line.text, position):
            pieces.append(piece[0])
            if piece.end() < len(line.text):
                yield first_line, "".join(pieces), line.text[piece.end()] == '"'
                pieces = []
    if pieces:
        yield first_line, "".join(pieces), False


def _continues(text: str) -> bool:
    return bool(_BASE64.fullmatch(text.partition('"')[0]))


class _DumpReading:
    def __init__(self, source: Source, settings: Settings, diagnostics: Diagnostics) -> None:
        self._settings, self._diagnostics = settings, diagnostics
        self._backends = BackendFinder(source, diagnostics)
        self._positions, self._dumps = count(), count()

    def records(self, dump: bytes, line: int | None) -> Iterator[Record]:
        has_calls = OPERATOR_CALL.encode() in dump or DELEGATE_CALL.encode() in dump
        if not (has_calls or _EXECUTE.encode() in dump):
            for _ in etdump.blocks(dump):  # damage would be the truer cause
                pass
            cause = "the ETDump has no inference, since no method was executed"
            raise CaptureError(Code.NO_INFERENCE, cause, "write it after the method has run")
        clock_mhz = self._clock_mhz(dump, is_printed=line is not None)
        spans, clock = MethodSpans(clock_mhz), f"runtime {next(self._dumps)}"
        has_run = False
        for number, events in enumerate(self._methods(dump, bool(clock_mhz), line)):
            calls = {event.instruction for event in events if event.name == DELEGATE_CALL}
            backends = self._backends.find(calls) if calls else {}
            record = _record(events, spans, backends, has_calls)
            is_inference = record.root.op.tier is Tier.INFERENCE
            about: dict[str, Value | None] = {
                attr.RUN_START: None if number else RunStart.FIRST.value,
                attr.BETWEEN_INFERENCES: has_run and not is_inference,
                attr.CLOCK_MHZ: clock_mhz,
            }
            record.root.annotate({name: value for name, value in about.items() if value})
            has_run |= is_inference
            # A cycle counter wraps, and may be reset for each inference.
            record.clock, record.line = None if clock_mhz else clock, line
            assign_key(record, next(self._positions))
            if calls and not backends:
                record.pending = record.key  # the ETRecord may still be on its way
            yield record

    def _clock_mhz(self, dump: bytes, is_printed: bool) -> float | None:
        """Return the clock frequency if the dump's ticks are cycles, or None for nanoseconds.

        The file stores no unit, so it is inferred from where the dump came from.
        """
        given_mhz = self._settings.clock_mhz
        is_bare_metal = is_printed or b"EthosUBackend::" in dump
        if not (is_bare_metal or given_mhz) or _HAS_NANOSECONDS.search(dump):
            return None
        if not given_mhz:
            cause = f"a bare-metal board counts CPU cycles, and {_ASSUMED_MHZ:g} MHz was assumed"
            self._diagnostics.warn(Code.ASSUMED_CLOCK, cause, "give its clock with --clock-mhz")
        return given_mhz or _ASSUMED_MHZ

    def _methods(self, dump: bytes, wraps: bool, line: int | None) -> Iterator[list[EtdumpEvent]]:
        """Yield the events of each load or execution of a method.

        The event that covers the whole of it comes last, unless the dump lacks it.
        """
        for block in etdump.blocks(dump):
            if block and not any(event.end for event in block):
                cause = "every time in the ETDump is 0, so the board has no timer"
                remedy = "enable its cycle counter, or implement et_pal_current_ticks()"
                raise CaptureError(Code.MISSING_DETAIL, cause, remedy)
            events = []
            for event in _unwrapped(block) if wraps else block:
                if not event.start <= event.end < _MAX_TICKS:
                    cause = "an event has impossible times, and was left out"
                    self._diagnostics.warn(Code.DAMAGED, cause, "profile it again", line)
                    continue
                events.append(event)
                if event.name in (_EXECUTE, _LOAD):
                    yield events
                    events = []
            if any(not event.is_delegated for event in events):
                yield events


def _record(
    events: list[EtdumpEvent], spans: MethodSpans, backends: Backends, dump_has_calls: bool
) -> Record:
    *inner, last = events
    names = {event.name for event in events}
    has_calls = OPERATOR_CALL in names or DELEGATE_CALL in names
    # Beside methods with instructions, one without returns a constant, such as get_max_seq_len.
    if last.name == _EXECUTE and (has_calls or not dump_has_calls):
        root = spans.timed(_INFERENCE, last)
        root.children = spans.instructions(inner, backends)
    elif last.name in (_EXECUTE, _LOAD):
        root = spans.timed(shared_op(last.name, Tier.SETUP), last)
        root.children = spans.levels(inner)
    elif not has_calls:
        root = RawSpan(shared_op("outside methods", Tier.SETUP), None, None, spans.levels(events))
    else:
        root = RawSpan(_INFERENCE, None, None, spans.instructions(events, backends))
        if _STEP not in names:
            return Record(root, "", error="the method did not run to its end")
        root.annotate({attr.INFERENCE_SYNTHETIC: True})
    return Record(root, "")


def _unwrapped(events: list[EtdumpEvent]) -> Iterator[EtdumpEvent]:
    """Correct the events' times for the overflows of a 32-bit cycle counter."""
    periods = latest = 0
    for event in events:
        if event.is_delegated or max(event.start, event.end) >= _COUNTER_PERIOD:
            yield event
            continue
        periods += event.end < latest  # events are listed as they end
        latest, end = event.end, event.end + periods * _COUNTER_PERIOD
        yield event._replace(start=end - (event.end - event.start) % _COUNTER_PERIOD, end=end)
