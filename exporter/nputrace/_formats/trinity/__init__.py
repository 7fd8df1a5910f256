"""Samsung Trinity (TRIV2). docs/formats/trinity.md describes the layouts and the dump."""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.interface import Binary, Format, Layout, deferred
from nputrace._formats.trinity import tvn
from nputrace._formats.trinity.hints import HINTS
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record


def _is_simulator_profile(source: Source) -> bool:
    """Only the name of `ne_profile.<task>.rec` is known, so nothing is guessed."""
    return source.path is not None and ".rec" in source.path.suffixes[-2:] and source.is_binary()


def _refuse_simulator_profile(
    source: Source, settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    # Other tools write .rec files too, and those must not fail the conversion of a tree.
    certain = source.path is not None and "ne_profile" in source.path.name
    raise CaptureError(
        Code.UNSUPPORTED if certain else Code.BINARY,
        f"this {'is' if certain else 'may be'} a Trinity simulator profile, whose binary layout "
        "is not public",
        "have the application save getNPU_profile() as a JSON dump, with nputrace_trinity.h "
        "(see docs/formats/trinity.md)",
    )


DUMP_MARKER = "trinity-npu-profile"

FORMAT = Format(
    name="trinity",
    hints=HINTS,
    profiler="Samsung Trinity",
    reads="the JSON dump or the driver's kernel log, with the model's .tvn; ONE's Chrome trace",
    layouts=(
        Layout("dump", (DUMP_MARKER,), deferred(__name__, "dump.read")),
        Layout("kernel_log", ("] opcode:", "total ops:"), deferred(__name__, "kernel_log.read")),
        Layout("one_trace", ('"origin"',), deferred(__name__, "one_trace.read")),
    ),
    binaries=(
        Binary(tvn.claims, tvn.decline),
        Binary(_is_simulator_profile, _refuse_simulator_profile),
    ),
)
