"""The known formats, and reading a capture with whichever of them it holds."""

from collections import Counter
from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats import (
    ascend,
    chrome,
    litert,
    neuron,
    onnxruntime,
    openvino,
    pairing,
    plugins,
    qnn,
    rknn,
    tensorrt,
    trinity,
    xcore,
)
from nputrace._formats.cursor import Cursor
from nputrace._formats.interface import Format, Layout, own_output
from nputrace._input.folder import Folder
from nputrace._input.source import Bookmark, Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.hints import DEFAULT_HINTS, Hints
from nputrace._model.records import SIDECAR_SUFFIX, Record, Tier
from nputrace._model.traces import OWN_OUTPUT_MARK

FORMATS = {
    known.name: known
    for known in (
        neuron.FORMAT,
        pairing.ARMNN,
        pairing.ETHOSN,
        ascend.FORMAT,
        trinity.FORMAT,
        xcore.FORMAT,
        onnxruntime.FORMAT,
        litert.FORMAT,
        rknn.FORMAT,
        qnn.FORMAT,
        tensorrt.FORMAT,
        openvino.FORMAT,
        chrome.FORMAT,
    )
}
FORMATS |= plugins.installed(taken=FORMATS)

#: A marker that a cursor's end cuts in two is found again from this far back.
_MARKER_BYTES = 256


def hints_for(format_name: str) -> Hints:
    """For stored figures, whose format may be a plug-in that has since been uninstalled."""
    return FORMATS[format_name].hints if format_name in FORMATS else DEFAULT_HINTS


def read(
    capture: Source | Folder,
    settings: Settings,
    diagnostics: Diagnostics,
    cursor: Cursor | None = None,
) -> Iterator[Record]:
    """Yield the records of every format in the capture, or those from a cursor on.

    This never raises. When the capture has no records, `diagnostics` holds one error that says why.
    """
    reading = _Reading(settings, cursor)
    keys: Counter[tuple[str, str]] = Counter()
    try:
        if isinstance(capture, Folder):
            records = reading.folder(capture, diagnostics)
        else:
            records = reading.file(capture, diagnostics)
        for record in records:
            keys[record.format, record.key] += 1
            if (repeats := keys[record.format, record.key]) > 1:  # such as two that start together
                record.key += f"+{repeats}"
            yield record
        if not reading.found and not diagnostics:
            raise _unrecognised(capture, reading.formats)
    except Exception as error:
        diagnostics.fail(error)
    if not reading.found:
        diagnostics.nothing_read()
    if cursor:
        cursor.found = reading.found


class _Reading:
    def __init__(self, settings: Settings, cursor: Cursor | None) -> None:
        self.formats = [FORMATS[settings.format]] if settings.format else list(FORMATS.values())
        self.found = bool(cursor and cursor.found)
        self._found_now = False
        self._settings, self._cursor = settings, cursor
        # Counted per format, so that an index stays the same while a mixed log grows.
        self._inferences: Counter[str] = Counter()

    def folder(self, folder: Folder, diagnostics: Diagnostics) -> Iterator[Record]:
        for known in self.formats:
            if known.folders:
                yield from self._of(known, known.folders.read(folder, self._settings, diagnostics))
        for member in () if self.found or diagnostics else folder.members:
            name = folder.name_of(member)
            with open_file(member, folder.others) as source:
                for record in self.file(source, diagnostics.about(name)):
                    record.key = f"{name!a}.{record.key}"
                    yield record

    def file(self, source: Source, diagnostics: Diagnostics) -> Iterator[Record]:
        if source.path and source.path.name.endswith(SIDECAR_SUFFIX):
            cause = "this is a sidecar, which describes a capture"
            raise CaptureError(Code.COMPANION, cause, "give the capture that it is named after")
        if source.head().startswith(OWN_OUTPUT_MARK):
            raise own_output()
        if binaries := [(f, b) for f in self.formats for b in f.binaries if b.claims(source)]:
            known, binary = binaries[0]
            yield from self._of(known, binary.read(source, self._settings, diagnostics))
        else:
            yield from self._text(source, diagnostics)
        source.report_damage(diagnostics)

    def _text(self, source: Source, diagnostics: Diagnostics) -> Iterator[Record]:
        cursor, self._found_now = self._cursor or Cursor(), False
        unsearched = source.from_bookmark(Bookmark(max(cursor.searched - _MARKER_BYTES, 0)))
        present = unsearched.find({marker for known in self.formats for marker in known.markers})
        layouts = [
            (known, layout, name)
            for known in self.formats
            for number, layout in enumerate(known.layouts)
            if (name := f"{known.name} {number}") in cursor.places or present & {*layout.markers}
        ]
        for known, layout, name in sorted(layouts, key=lambda one: one[1].last_resort):
            # What an earlier read of this file found may have been the last resort's own.
            taken = self._found_now or (self.found and name not in cursor.places)
            if not (layout.last_resort and (taken or diagnostics)):
                yield from self._layout(source, known, layout, name, cursor, diagnostics)
        cursor.searched = source.size

    def _layout(
        self,
        source: Source,
        known: Format,
        layout: Layout,
        name: str,
        cursor: Cursor,
        diagnostics: Diagnostics,
    ) -> Iterator[Record]:
        start, count = cursor.places.get(name, (Bookmark(), 0))
        view, faults, spoke = source.from_bookmark(start), len(diagnostics), False
        before = self._inferences[known.name]
        self._inferences[known.name] += count
        marked = view.marked
        try:
            for record in self._of(known, layout.read(view, self._settings, diagnostics)):
                if view.marked is not marked:  # the mark came before this record
                    marked, count = view.marked, self._inferences[known.name] - before
                    count -= record.index is not None and not record.part
                spoke = True
                yield record
        except CaptureError as error:
            diagnostics.fail(error)  # the log's other formats may be whole
        if view.marked is not marked:
            marked, count = view.marked, self._inferences[known.name] - before
        if marked and marked.line == 1:
            cursor.places[name] = Bookmark(), 0
        elif marked and self._cursor:
            cursor.places[name] = marked._replace(offset=view.offset_of(marked.line)), count
        elif spoke or len(diagnostics) > faults:
            cursor.places[name] = start, count

    def _of(self, known: Format, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            record.format, self.found, self._found_now = known.name, True, True
            record.hints = known.hints
            if record.root.op.tier is Tier.INFERENCE:
                self._inferences[known.name] += not record.part
                record.index = self._inferences[known.name] - 1
            yield record


def _unrecognised(capture: Source | Folder, formats: list[Format]) -> CaptureError:
    remedy = "`nputrace formats` lists what can be read"
    if isinstance(capture, Source) and not capture.head().strip():
        remedy = "check that profiling was on, and that the program ran to its end"
        return CaptureError(Code.EMPTY, "the file is empty", remedy)
    if faults := [known.fault for known in formats if known.fault]:
        cause = f"no profile was found in it, but {faults[0]}"
        return CaptureError(Code.PLUGIN, cause, "mend or uninstall that package")
    if isinstance(capture, Source) and capture.is_binary():
        remedy = f"if it is text, save it as UTF-8; if it is an archive, unpack it; {remedy}"
        return CaptureError(Code.BINARY, "the file is binary", remedy)
    which = formats[0].name if len(formats) == 1 else "known"
    return CaptureError(Code.UNKNOWN_FORMAT, f"no {which} profile was found in it", remedy)
