"""The known formats, and reading a file with whichever of them it holds."""

from collections.abc import Iterator
from itertools import count

from nputrace._config import Settings
from nputrace._diagnostics import CaptureError, Code, Diagnostics
from nputrace._formats import armnn, neuron
from nputrace._formats.reader import Format
from nputrace._formats.source import Source
from nputrace._model import OWN_OUTPUT_MARK, Record, Tier

FORMATS = {known.name: known for known in (neuron.FORMAT, armnn.FORMAT)}


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    """Yield the records of every format in the file.

    This never raises. When it yields nothing, `diagnostics` holds one error that says why.
    """
    found = False
    try:
        head = source.head()
        if head.startswith(OWN_OUTPUT_MARK):
            raise CaptureError(
                Code.OWN_OUTPUT, "this is a trace that nputrace wrote", "open it in Perfetto"
            )
        formats = [FORMATS[settings.format]] if settings.format else list(FORMATS.values())
        for record in _read(source, formats, settings, diagnostics):
            found = True
            yield record
        if source.damage:
            remedy = "copy the compressed file again"
            diagnostics.warn(Code.CUT_SHORT, f"the gzip data is broken ({source.damage})", remedy)
        if not found and not diagnostics:
            raise _unrecognised(head, formats)
    except Exception as error:
        diagnostics.fail(error)
    if not found:
        diagnostics.nothing_read()


def _read(
    source: Source, formats: list[Format], settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    present = source.find({m for f in formats for layout in f.layouts for m in layout.markers})
    for known in formats:
        # Counted per format, so that an index stays the same while a mixed log grows.
        indexes = count()
        for layout in known.layouts:
            if present.isdisjoint(layout.markers):
                continue
            for record in layout.read(source, settings, diagnostics):
                record.format = known.name
                if record.root.op.tier is Tier.INFERENCE:
                    record.index = next(indexes)
                yield record


def _unrecognised(head: str, formats: list[Format]) -> CaptureError:
    if not head.strip():
        remedy = "check that profiling was on, and that the program ran to its end"
        return CaptureError(Code.EMPTY, "the file is empty", remedy)
    remedy = "`nputrace formats` lists what can be read"
    if "\0" in head or head.count("\ufffd") > len(head) // 8:
        remedy = f"unpack it if it is an archive, or give the profiler's text output: {remedy}"
        return CaptureError(Code.BINARY, "the file is binary", remedy)
    names = " or ".join(known.name for known in formats)
    return CaptureError(Code.UNKNOWN_FORMAT, f"no {names} profile was found in it", remedy)
