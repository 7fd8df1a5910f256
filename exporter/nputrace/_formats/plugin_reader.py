"""Turn a plug-in's `nputrace.formats.Format` into one of ours, held to the span contract."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import EntryPoint

from nputrace import formats as public
from nputrace._config import Settings
from nputrace._formats.common.console_log import CAPTURE_AGAIN, assign_key
from nputrace._formats.common.whole_file import read_whole
from nputrace._formats.interface import FormatEntry, Layout, by_signature
from nputrace._input.limits import MAX_HELD_BYTES, MAX_SPAN_DEPTH
from nputrace._input.lines import lines
from nputrace._input.log_prefixes import plain_chunks
from nputrace._input.progress import note_progress
from nputrace._input.source import Source
from nputrace._input.values import encodable
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.hints import COPY_OPS, FindingCode, FormatHints, TraitAttributes, Units
from nputrace._model.records import (
    RANK,
    UNIX_CLOCK,
    Basis,
    RawSpan,
    Record,
    RunStart,
    Schedule,
    Tier,
    Timing,
    Value,
    shared_op,
)

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
_INT64 = range(-(2**63), 2**63)
_RESERVED_ATTRIBUTES = (attr.TIER, attr.TIMING)
#: These say which op it is, and analyses look for them there.
_OP_ATTRIBUTES = (
    attr.OP_TYPE,
    attr.OP_NAME,
    attr.OP_FALLBACK,
    attr.DEVICE,
    attr.SUBGRAPH_ID,
    attr.CORE_ID,
)


def load(entry: EntryPoint, is_taken: bool) -> FormatEntry:
    """Load a plug-in. If that fails, return a format that reads nothing and says why."""
    try:
        _require(not is_taken, "another format has its name")
        return _load(entry)
    except (Exception, SystemExit) as error:
        name = f"{entry.name} ({entry.module})" if is_taken else entry.name
        return FormatEntry.unusable(
            name, f"{_title(entry)} could not be loaded ({_describe(error)})"
        )


def _load(entry: EntryPoint) -> FormatEntry:
    _require(_NAME.fullmatch(entry.name), "its name must be a short word in lower case")
    plugin = entry.load()
    _require(isinstance(plugin, public.Format), f"{entry.value} is no nputrace.formats.Format")
    markers, read = plugin.markers, partial(_read, plugin, _title(entry))
    is_listed = not isinstance(markers, str) and all(isinstance(m, str) for m in markers)
    _require(is_listed, "its markers must be listed")
    _require(markers or plugin.signature, "it needs markers or a signature")
    return FormatEntry(
        name=entry.name,
        profiler=entry.dist.name if entry.dist else "",
        reads=plugin.description,
        layouts=(Layout("plugin", tuple(markers), read, reads_events=True, headers=()),)
        if markers
        else (),
        binaries=(by_signature(_signature(plugin.signature), read),) if plugin.signature else (),
        hints=_hints(plugin.hints),
        plugin_recipe=_recipe(plugin.hints.recipe),
    )


def _recipe(given: public.Recipe | None) -> public.Recipe | None:
    if given is not None:
        _require(isinstance(given, public.Recipe), "its recipe is no nputrace.formats.Recipe")
        lists = given.tools, given.options, given.launcher, given.files
        _require(not any(isinstance(one, str) for one in lists), "its recipe must list its words")
    return given


def _signature(given: bytes | re.Pattern[bytes]) -> re.Pattern[bytes]:
    pattern = re.compile(re.escape(given)) if isinstance(given, bytes) else given
    is_for_bytes = isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, bytes)
    _require(is_for_bytes, "its signature must be bytes, or a compiled pattern for bytes")
    return pattern


def _hints(given: public.Hints) -> FormatHints:
    _require(isinstance(given, public.Hints), "its hints are no nputrace.formats.Hints")
    units = given.unit_attributes
    for keys, allowed in ((given.advice, list(FindingCode)), (units, Units._fields)):
        for key in keys:
            _require(key in allowed, f"{key!r} in its hints is not one of {', '.join(allowed)}")
    return FormatHints(
        advice={FindingCode(code): encodable(text) for code, text in given.advice.items()},
        device_starts=given.device_starts,
        nested_levels=given.nested_levels,
        copy_ops=f"{COPY_OPS}|{_pattern(given.copy_ops)}".rstrip("|"),
        dma_ops=_pattern(given.dma_ops),
        communication_ops=_pattern(given.communication_ops),
        weight_load_ops=_pattern(given.weight_load_ops),
        executor_level=re.escape(given.executor_level or ""),
        units=Units(**{unit: (name,) for unit, name in units.items()}),
        traits=TraitAttributes(input_shape=given.input_shape_attribute),
    )


def _pattern(op_types: Sequence[str]) -> str:
    _require(not isinstance(op_types, str), "the op types in its hints must be listed")
    return "|".join(re.escape(op_type).replace(r"\*", ".*") for op_type in op_types)


def _title(entry: EntryPoint) -> str:
    return f"the plug-in {entry.name!r}" + (f" of {entry.dist.name}" if entry.dist else "")


class _InterfaceError(Exception):
    """Says which rule of the interface a plug-in broke."""


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise _InterfaceError(problem)


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, _InterfaceError) else f"{type(error).__name__}: {error}"


@dataclass(slots=True)
class _Capture:
    _source: Source
    _diagnostics: Diagnostics
    clock_mhz: float | None
    cut_line: int | None = None
    #: These are read once, so that a plug-in which polls them makes no progress.
    _text: str = ""
    _data: bytes = b""

    def lines(self) -> Iterator[tuple[int, str]]:
        for line in lines(self._source):
            note_progress()
            if line.whole:
                yield line.number, line.text
            else:
                self.cut_line = line.number

    def text(self) -> str:
        self._text = self._text or "".join(plain_chunks(self._source))
        return self._text

    def data(self) -> bytes:
        self._data = self._data or read_whole(self._source, MAX_HELD_BYTES, "record a shorter run")
        return self._data

    def warn(self, cause: str, remedy: str, line: int | None = None) -> None:
        self._diagnostics.warn(Code.DAMAGED, cause, remedy, line)


def _read(
    plugin: public.Format, title: str, source: Source, settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    capture, record = _Capture(source, diagnostics, settings.clock_mhz), None
    try:
        for position, trace in enumerate(plugin.read(capture)):
            _require(isinstance(trace, public.Trace), "it gave something that is no Trace")
            record = Record(_span(trace.root, None, 0), "", UNIX_CLOCK)
            record.model, record.error = (t and encodable(t) for t in (trace.model, trace.error))
            record.root.annotate(_root_attributes(trace))
            if trace.unfinished:
                record.error = record.error or "the file ends before this trace does"
                diagnostics.warn(Code.CUT_SHORT, record.error, CAPTURE_AGAIN)
            yield assign_key(record, position, may_grow=trace.unfinished)
    except public.ReadError as error:
        raise CaptureError(Code.DAMAGED, error.cause, error.remedy, error.line) from error
    except CaptureError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{title} failed on this file ({_describe(error)})"
        raise CaptureError(Code.PLUGIN, cause, "report it to the plug-in's author") from error
    if record and capture.cut_line:
        cause = "the last line has no line end, so it may have been cut, and was left out"
        diagnostics.warn(Code.CUT_SHORT, cause, "if it is whole, add one", capture.cut_line)


def _root_attributes(trace: public.Trace) -> dict[str, Value]:
    _require(trace.basis in (None, *Basis), f"its basis is not one of {', '.join(Basis)}")
    said = {
        attr.RUN_START: trace.begins_run and RunStart.FIRST.value,
        attr.BASIS: trace.basis and Basis(trace.basis).value,
        attr.SEPARATE_PASS: bool(trace.separate_pass),
        attr.BETWEEN_INFERENCES: bool(trace.between_inferences),
    }
    return {name: value for name, value in said.items() if value}


def _span(span: public.Span, above: Tier | None, depth: int) -> RawSpan:
    _require(isinstance(span, public.Span), "it gave something that is no Span")
    tier, name = Tier(span.tier), encodable(span.name)
    in_order = RANK[tier] >= max(RANK[above], 1) if above else RANK[tier] == 0
    _require(in_order, f"{name!r} has the tier {tier} {f'below {above}' if above else 'as a root'}")
    _require(depth < MAX_SPAN_DEPTH, f"its spans nest more than {MAX_SPAN_DEPTH} deep")
    for time_ns in (span.start_ns, span.duration_ns):
        whole = time_ns is None or (type(time_ns) is int and time_ns in _INT64)
        _require(whole, f"{name!r} has a time that is no whole number of nanoseconds")
    _require(span.timing in (None, "averaged", "estimated"), f"{name!r} has an unknown timing")
    attributes = {encodable(key): value for key, value in span.attributes.items()}
    for key, value in attributes.items():
        plain = type(value) in (str, bool, float) or (type(value) is int and value in _INT64)
        _require(
            plain and key not in _RESERVED_ATTRIBUTES,
            f"{name!r} cannot have the attribute {key}={value!r}",
        )
        attributes[key] = encodable(value) if isinstance(value, str) else value
    op = shared_op(
        name,
        tier,
        Timing(span.timing or Timing.MEASURED),
        lane=span.lane and encodable(span.lane),
        schedule=Schedule.PARALLEL if span.parallel else Schedule.SEQUENTIAL,
        attributes={key: attributes.pop(key) for key in _OP_ATTRIBUTES if key in attributes},
    )
    children = [_span(child, tier, depth + 1) for child in span.children]
    return RawSpan(op, span.duration_ns, span.start_ns, children, attributes or None)
