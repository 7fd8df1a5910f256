"""PyTorch's ExecuTorch. docs/formats/executorch.md describes the mapping."""

import re

from nputrace._formats.executorch.hints import HINTS
from nputrace._formats.interface import FormatEntry, Layout, by_signature, deferred
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code

#: A FlatBuffer's identifier follows the offset of its root, and that may follow the buffer's size.
ETDUMP = re.compile(rb"(?P<size>.{4})?.{3}\0ED(?P<version>0\d)", re.DOTALL)
_ETRECORD = re.compile(rb"PK\x03\x04.{26}ETRECORD_V0", re.DOTALL)


def is_etrecord(source: Source) -> bool:
    """Return whether a file is an ETRecord, which is a zip that begins with `ETRECORD_V0`."""
    return bool(_ETRECORD.match(source.first_bytes(64)))


def _refuse_etrecord(source: Source) -> None:
    if is_etrecord(source):
        cause = "this is an ETRecord, which names ExecuTorch's backends but holds no times"
        raise CaptureError(Code.COMPANION, cause, "convert an ETDump that is beside it")


FORMAT = FormatEntry(
    name="executorch",
    hints=HINTS,
    profiler="ExecuTorch",
    reads="an ETDump, as a file or as base64 in a board's log, with the ETRecord beside it",
    layouts=(
        Layout(
            "log", ("#[run this]", "etdump.bin"), deferred(__name__, "records.read_log"), headers=()
        ),
    ),
    binaries=(by_signature(ETDUMP, deferred(__name__, "records.read_file")), _refuse_etrecord),
)
