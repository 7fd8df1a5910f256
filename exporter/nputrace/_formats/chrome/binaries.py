"""The binary profiles that frameworks write in place of a Chrome trace, and how to convert them."""

import re

from nputrace._input.siblings import sibling
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code

# An XSpace's first field is a plane, which has an id perhaps, and then a name such as /host:CPU.
_XPLANE = re.compile(
    rb"\x0a[\x80-\xff]{0,4}[\0-\x7f](?:\x08[\x80-\xff]{0,9}[\0-\x7f])?"
    rb"\x12[\x06-\x40](?:/host:|/device:|Task Environment|Host CPUs)"
)
# A FlatBuffer's identifier follows its root offset, and that may follow the buffer's size.
_ETDUMP = re.compile(rb"(?:.{3}\0){1,2}ED0\d", re.DOTALL)


def refuse_xplane(source: Source) -> None:
    if not _XPLANE.match(source.first_bytes(64)):
        return
    cause = "this is an XPlane, the binary profile of TensorFlow and JAX"
    host = source.path.name.partition(".xplane.pb")[0] if source.path else ""
    if trace := sibling(source, f"{host}.trace.json.gz"):
        raise CaptureError(Code.COMPANION, cause, f"convert {trace.name}, which is beside it")
    remedy = (
        "profile with jax.profiler.trace(..., create_perfetto_trace=True), or save the JSON that "
        "xprof's raw_to_tool_data.xspace_to_tool_data([FILE], 'trace_viewer', {}) returns"
    )
    raise CaptureError(Code.NOT_EXPORTED, cause, remedy)


def refuse_etdump(source: Source) -> None:
    if not _ETDUMP.match(source.first_bytes(12)):
        return
    cause = "this is an ETDump, the binary profile of ExecuTorch"
    remedy = (
        "load it with executorch.devtools.Inspector(etdump_path=FILE), and write its events as "
        "a Chrome trace, as docs/formats/chrome.md shows"
    )
    raise CaptureError(Code.NOT_EXPORTED, cause, remedy)
