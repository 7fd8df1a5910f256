"""Read the profiles of Samsung's Trinity (TRIV2), which docs/formats/trinity.md describes."""

from nputrace._formats.interface import FormatEntry, Layout, deferred
from nputrace._formats.trinity import tvn
from nputrace._formats.trinity.hints import HINTS
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code


def _refuse_simulator_profile(source: Source) -> None:
    """Refuse the simulator's `ne_profile.<task>.rec`, whose layout is not public."""
    if not (source.path and ".rec" in source.path.suffixes[-2:] and source.is_binary()):
        return
    # Other tools write .rec files too, and those must not fail the conversion of a tree.
    certain = "ne_profile" in source.path.name
    raise CaptureError(
        Code.UNSUPPORTED if certain else Code.BINARY,
        f"this {'is' if certain else 'may be'} a Trinity simulator profile, whose binary layout "
        "is not public",
        "have the application save getNPU_profile() as a JSON dump, with nputrace_trinity.h "
        "(see docs/formats/trinity.md)",
    )


DUMP_MARKER = "trinity-npu-profile"

FORMAT = FormatEntry(
    name="trinity",
    hints=HINTS,
    own_prefix=r"triv\d",
    profiler="Samsung Trinity",
    reads="the JSON dump or the driver's kernel log, with the model's .tvn; ONE's Chrome trace",
    layouts=(
        Layout("dump", (DUMP_MARKER,), deferred(__name__, "dump.read")),
        Layout("kernel_log", ("] opcode:", "total ops:"), deferred(__name__, "kernel_log.read")),
        Layout("one_trace", ('"origin"',), deferred(__name__, "one_trace.read"), reads_events=True),
    ),
    binaries=(tvn.refuse_model, _refuse_simulator_profile),
)
