"""Read an Ethos-N file into records, with the parser that suits its JSON entries.

The file may be the driver's dump, the profiling converter's trace, or the trace format of 2020.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

from nputrace._config import Settings
from nputrace._formats.ethosn.activity import (
    NO_END,
    Activity,
    BusyInterval,
    InferenceActivity,
    inferences,
)
from nputrace._formats.ethosn.converter import ConverterParser
from nputrace._formats.ethosn.dump import DumpParser, repair
from nputrace._formats.ethosn.spans import root_span
from nputrace._formats.ethosn.trace_2020 import ASSUMED_MHZ, CommandParser
from nputrace._input.json_stream import COPY_AGAIN, JsonText
from nputrace._input.limits import check_held
from nputrace._input.source import Source
from nputrace._input.values import clock_or_assumed
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import UNIX_CLOCK, Record, Timing

_Parser = DumpParser | ConverterParser | CommandParser
_ENABLE_FIRMWARE = (
    "load the kernel module with profiling=1, and add ` firmwareBufferSize=10485760` to "
    "ETHOSN_DRIVER_LIBRARY_PROFILING_CONFIG"
)
_ENLARGE = "a full profiling buffer in the firmware drops later entries; raise firmwareBufferSize"


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    text, seen = JsonText(source), set[str]()
    for entries in text.arrays(lambda entry: bool(_parser_for(entry)), diagnostics, repair):
        line, parser = text.line, _parse(entries, text, diagnostics)
        if isinstance(parser, CommandParser):
            clock_mhz = clock_or_assumed(settings.clock_mhz, ASSUMED_MHZ, diagnostics)
            timing = Timing.MEASURED if settings.clock_mhz else Timing.ESTIMATED
            records = parser.records(clock_mhz, timing)
        else:
            records = _records(parser, diagnostics)
        keys = []
        for record, following in pairwise(chain(records, [None])):
            assert record
            keys.append(record.key)
            if text.cut and not following:
                record.error = record.error or "the file ends here, so later entries may be missing"
                record.pending = f"{record.key}.{text.line}"
            if record.key not in seen:  # dumps that were printed in turn repeat earlier inferences
                yield record
        seen.update(keys)
        if not keys and not text.cut:
            cause, remedy = "the file holds no inference", "run the network with profiling enabled"
            diagnostics.warn(Code.NO_INFERENCE, cause, remedy, line)


def _parse(entries: Iterator[dict[str, Any]], text: JsonText, diagnostics: Diagnostics) -> _Parser:
    parser = None
    for entry in entries:
        if parser := parser or _parser_for(entry):
            line = text.line
            try:
                parser.feed(entry, line)
            except (KeyError, ValueError):
                text.warn_of_entry(diagnostics)
            if isinstance(parser, DumpParser):
                parser.take_repeated(text)
            check_held(parser.held_bytes, "profile fewer inferences", line)
    assert parser
    if isinstance(parser, DumpParser):
        parser.decode_commands()
    return parser


def _parser_for(entry: dict[str, Any]) -> _Parser | None:
    args = entry.get("args")
    if "ts_start" in entry and "ts_end" in entry and isinstance(args, dict):
        return CommandParser()
    if "metadata_category" in entry or "counter_name" in entry:
        return DumpParser()
    if isinstance(args, dict) and isinstance(args.get("entry"), dict):
        return ConverterParser() if "metadata_category" in args["entry"] else None
    return None


def _records(activity: Activity, diagnostics: Diagnostics) -> Iterator[Record]:
    found, strays = inferences(activity)
    if strays:
        cause = f"{len(strays):,} firmware events are outside every inference, and were left out"
        remedy = "an application that drains the profiling entries must take them all"
        diagnostics.warn(Code.INCONSISTENT, cause, remedy, activity.lines[strays[0]])
    if found and not any(inference.work or inference.firmware for inference in found):
        cause = "the dump has no events of the firmware, and so no ops"
        diagnostics.warn(Code.MISSING_DETAIL, cause, _ENABLE_FIRMWARE, found[0].line)
    for inference in found:
        _check(inference, activity, diagnostics)
        root = root_span(inference, activity)
        record = Record(root, str(inference.start_ns), UNIX_CLOCK, inference.line)
        outermost = inference.lifetime or inference.firmware
        if outermost and outermost.end_ns is None:
            record.error = "the inference has no end"
            record.pending = f"{record.key}.{len(inference.work)}"
        yield record


def _check(inference: InferenceActivity, activity: Activity, diagnostics: Diagnostics) -> None:
    """Warn of each interval of an inference that never ends, or that ends before it starts.

    An end that precedes its start is discarded, as if the interval had never ended.
    """
    inference.lifetime = inference.lifetime and _checked(inference.lifetime, diagnostics)
    inference.firmware = inference.firmware and _checked(inference.firmware, diagnostics)
    starts_ns, ends_ns = activity.starts_ns, activity.ends_ns
    for row in [row for row in inference.work if ends_ns[row] < starts_ns[row]]:
        _checked(activity.interval(row), diagnostics)
        ends_ns[row] = NO_END


def _checked(interval: BusyInterval, diagnostics: Diagnostics) -> BusyInterval:
    category = interval.kind.category
    if interval.end_ns is None:
        cause = f"{category} starts but never ends, so its duration is unknown"
        diagnostics.warn(Code.CUT_SHORT, cause, _ENLARGE, interval.line)
    elif interval.end_ns < interval.start_ns:
        cause = f"{category} ends before it starts, so its end was left out"
        diagnostics.warn(Code.DAMAGED, cause, COPY_AGAIN, interval.line)
        return interval._replace(end_ns=None)
    return interval
