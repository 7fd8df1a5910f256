"""The simulator's `ne_profile.<task>.rec`. Only its name is known, so nothing is guessed."""

from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record


def claims(source: Source) -> bool:
    return source.path is not None and ".rec" in source.path.suffixes[-2:] and source.is_binary()


def decline(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    # Other tools write .rec files too, and those must not fail the conversion of a tree.
    certain = source.path is not None and "ne_profile" in source.path.name
    raise CaptureError(
        Code.UNSUPPORTED if certain else Code.BINARY,
        f"this {'is' if certain else 'may be'} a Trinity simulator profile, whose binary layout "
        "is not public",
        "have the application save getNPU_profile() as a JSON dump, with nputrace_trinity.h "
        "(see docs/formats/trinity.md)",
    )
