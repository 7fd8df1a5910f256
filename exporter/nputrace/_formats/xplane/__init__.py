"""The XPlane of JAX, TensorFlow and XLA. docs/formats/xplane.md describes the mapping."""

import re

from nputrace._formats.interface import FormatEntry, by_signature, deferred
from nputrace._formats.xplane.hints import HINTS

# It has no magic number. Its first field is a plane, with a size, perhaps an id, and then a name.
_XSPACE = re.compile(
    rb"\x0a[\x80-\xff]{0,12}[\0-\x7f](?:\x08[\x80-\xff]{0,27}[\0-\x7f])?"
    rb"\x12[\x06-\x7f](?:/host:|/device:|/custom:|Task Environment|Host CPUs)"
)

FORMAT = FormatEntry(
    name="xplane",
    hints=HINTS,
    profiler="JAX, TensorFlow and XLA",
    reads="the profiler's .xplane.pb",
    layouts=(),
    binaries=(by_signature(_XSPACE, deferred(__name__, "records.read")),),
)
