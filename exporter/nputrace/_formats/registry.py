"""List the known formats, and read a capture with whichever of them it holds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import cast

from nputrace._config import Settings
from nputrace._formats import (
    aihub,
    ascend,
    chrome,
    detection,
    ethosn_pairing,
    ethosu,
    executorch,
    hailo,
    litert,
    neuron,
    onnxruntime,
    openvino,
    plugins,
    qnn,
    rknn,
    stedgeai,
    tensorrt,
    tflm,
    trinity,
    xcore,
    xplane,
)
from nputrace._formats.cursor import Cursor
from nputrace._formats.garbled_names import NameCheck
from nputrace._formats.interface import FormatEntry, Reader, Resumable, ResumePoint
from nputrace._input.folder import Folder
from nputrace._input.learnt_prefixes import prefix_marker
from nputrace._input.limits import LongLine
from nputrace._input.progress import note_progress
from nputrace._input.source import Bookmark, ReadContext, Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.hints import DEFAULT_HINTS, FormatHints
from nputrace._model.records import Record, Tier

FORMATS = {
    format.name: format
    for format in (
        neuron.FORMAT,
        ethosn_pairing.ARMNN,
        ethosn_pairing.ETHOSN,
        ascend.FORMAT,
        trinity.FORMAT,
        xcore.FORMAT,
        onnxruntime.FORMAT,
        litert.FORMAT,
        rknn.FORMAT,
        qnn.FORMAT,
        tensorrt.FORMAT,
        openvino.FORMAT,
        executorch.FORMAT,
        xplane.FORMAT,
        tflm.FORMAT,
        ethosu.FORMAT,
        stedgeai.FORMAT,
        aihub.FORMAT,
        hailo.FORMAT,
        chrome.FORMAT,
    )
}
FORMATS |= plugins.installed(taken=FORMATS)

#: How much of what precedes an append a reader may need, to see that the append is its own.
_CONTEXT_BYTES = 1 << 18


def hints_for(format_name: str) -> FormatHints:
    """Return a format's hints, or the defaults if it is a plug-in that has been uninstalled."""
    return FORMATS[format_name].hints if format_name in FORMATS else DEFAULT_HINTS


def is_binary_capture(source: Source) -> bool:
    """Decide whether a file that begins like this is a binary capture, or a companion of one."""
    try:
        return any(_claims(source, FORMATS.values()))
    except CaptureError as refusal:
        return refusal.code is Code.COMPANION


def _claims(source: Source, formats: Iterable[FormatEntry]) -> Iterator[tuple[FormatEntry, Reader]]:
    """Yield each format that knows the file by its first bytes, with its reader.

    A format's refusal is raised only after those, so a plug-in can read what we cannot.
    """
    refusal = None
    for format in formats:
        for check in format.binaries:
            try:
                if reader := check(source):
                    yield format, reader
            except CaptureError as error:
                refusal = refusal or error
    if refusal:
        raise refusal


def read(
    capture: Source | Folder,
    settings: Settings,
    diagnostics: Diagnostics,
    cursor: Cursor | None = None,
    *,
    thorough: bool = True,
) -> Iterator[Record]:
    """Yield the records of every format in the capture, or those from a cursor on.

    This never raises. When the capture has no records, `diagnostics` holds one error that says why.
    Unless `thorough`, or given a format, it passes over a file that is binary at both ends.
    """
    reading = _FormatReading(settings, cursor, thorough or bool(settings.format))
    keys: dict[tuple[str, str], int] = {}
    names = NameCheck(capture.others or ReadContext(), diagnostics)
    try:
        if isinstance(capture, Folder):
            records = reading.folder(capture._replace(others=names.context), diagnostics)
        else:
            capture.others = names.context
            records = reading.file(capture, diagnostics)
        for record in records:
            key = record.format, record.key
            keys[key] = repeats = keys.get(key, 0) + 1
            if repeats > 1:  # such as two that start together
                record.key += f"+{repeats}"
            names.check(record)
            note_progress()
            yield record
        if not reading.found and not diagnostics:
            raise detection.explain_refusal(capture, reading.formats)
    except Exception as error:
        diagnostics.fail(error)
    if not reading.found:
        diagnostics.nothing_read()
    if cursor:
        cursor.found = reading.found


class _FormatReading:
    def __init__(self, settings: Settings, cursor: Cursor | None, thorough: bool) -> None:
        self.formats = [FORMATS[settings.format]] if settings.format else list(FORMATS.values())
        self.found = bool(cursor and cursor.found)
        self._records = 0
        self._settings, self._cursor, self._thorough = settings, cursor, thorough
        # Counted per format, so that an index stays the same while a mixed log grows.
        self._inferences: Counter[str] = Counter()

    def folder(self, folder: Folder, diagnostics: Diagnostics) -> Iterator[Record]:
        for format in self.formats:
            if format.folders:
                yield from self._numbered(
                    format, format.folders.read(folder, self._settings, diagnostics)
                )
        for member in () if self.found or diagnostics else folder.members:
            name = folder.name_of(member)
            with open_file(member, folder.others) as source:
                for record in self.file(source, diagnostics.about(name)):
                    record.key = f"{name!a}.{record.key}"
                    yield record

    def file(self, source: Source, diagnostics: Diagnostics) -> Iterator[Record]:
        detection.refuse_own_files(source)
        before, is_claimed = (self._records, len(diagnostics)), False
        for format, reader in _claims(source, self.formats):
            yield from self._numbered(format, reader(source, self._settings, diagnostics))
            is_claimed = True
            if (self._records, len(diagnostics)) != before:
                break
        else:
            if not (is_claimed or self._thorough or self.found):
                detection.refuse_bulk_binary(source, self.formats)
            if not (is_claimed and source.is_binary()):
                yield from self._text(source, diagnostics)
        source.report_damage(diagnostics)

    def _text(self, source: Source, diagnostics: Diagnostics) -> Iterator[Record]:
        cursor, before, long_line = self._cursor or Cursor(), self._records, None
        layouts = detection.find_layouts(source, self.formats, cursor)
        for found in layouts:
            # What an earlier read of this file found may have been the last resort's own.
            taken = self._records > before or (self.found and found.key not in cursor.places)
            if found.layout.last_resort and (taken or diagnostics):
                has_records = self._records > before or cursor.found
                if not (has_records and detection.has_unread_events(found, layouts, cursor)):
                    continue
            if found.key in cursor.quiet and self._stays_quiet(source, found, cursor):
                continue
            try:
                yield from self._layout(source, found, cursor, diagnostics)
            except LongLine as error:
                long_line = error
        if long_line and not (self._records > before and long_line.line == 1):
            raise long_line  # but a trace that is all on one line holds nothing else
        cursor.searched = source.size

    def _stays_quiet(self, source: Source, found: detection.Candidate, cursor: Cursor) -> bool:
        """Check that a reader which found nothing in the file finds nothing in what was added."""
        if cursor.searched <= _CONTEXT_BYTES:
            return False
        end = source.from_bookmark(Bookmark(cursor.searched - _CONTEXT_BYTES))
        end.mark_prefixes, faults = prefix_marker(cursor.prefixes.get(found.key)), Diagnostics("")
        try:
            return next(found.layout.read(end, self._settings, faults), None) is None and not faults
        except CaptureError:
            return False

    def _layout(
        self, source: Source, found: detection.Candidate, cursor: Cursor, diagnostics: Diagnostics
    ) -> Iterator[Record]:
        format, layout, key = found
        start, count = cursor.places.get(key, (Bookmark(), 0))
        view, before, point = source.from_bookmark(start), (self._records, len(diagnostics)), None
        view.mark_prefixes = prefix_marker(cursor.prefixes.get(key))
        self._inferences[format.name] += count
        try:
            records = layout.read(view, self._settings, diagnostics)
            point = yield from self._numbered(format, records)
        except LongLine:
            raise
        except CaptureError as error:
            diagnostics.fail(error)  # the log's other formats may be whole
        if point and point.line == 1:
            cursor.places[key] = Bookmark(), 0
        elif point and self._cursor:
            bookmark = Bookmark(view.offset_of(point.line), point.line, point.state)
            cursor.places[key] = bookmark, count + point.inferences
        elif (self._records, len(diagnostics)) != before:
            cursor.places[key] = start, count
        cursor.quiet = cursor.quiet - {key} if key in cursor.places else cursor.quiet | {key}

    def _numbered(self, format: FormatEntry, records: Iterator[Record]) -> Resumable:
        """Fill in each record's format and index, and pass on what the reader returns."""
        while True:
            try:
                record = next(records)
            except StopIteration as end:
                return cast(ResumePoint | None, end.value)
            record.format, record.hints, self.found = format.name, format.hints, True
            self._records += 1
            if record.root.op.tier is Tier.INFERENCE:
                self._inferences[format.name] += not record.part
                record.index = self._inferences[format.name] - 1
            yield record
