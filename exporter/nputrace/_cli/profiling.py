"""Read captures into profiles, with the messages that `convert` gives."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from nputrace._analysis.profiles import Profile, Profiles
from nputrace._analysis.tally import Tally
from nputrace._cli.conversion import Conversion
from nputrace._config import Settings
from nputrace._export.delivery import Batch, Encoder
from nputrace._model.traces import Trace, reduce_gc_frequency


def read_profiles(
    paths: tuple[str, ...], settings: Settings, strict: bool, pool_by_model: bool
) -> tuple[list[Profile], bool]:
    """Also returns whether an input failed."""
    reduce_gc_frequency()
    profiles = Profiles(pool_by_model)
    # A profile judges the mean inference, and has no use for each one's own findings.
    conversion = Conversion(replace(settings, events=False), [_Gathering(profiles)])
    conversion.run(paths)
    return profiles.finished(), conversion.failed or (strict and conversion.warned)


class _Gathering:
    """An output, and its own encoder, that keeps figures and writes nothing."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles

    def encoder(self, title: str) -> Encoder:
        self._profiles.begin(title)
        return self

    def add(self, trace: Trace) -> Iterator[Batch]:
        self._profiles.add(trace)
        return iter(())

    def flush(self) -> Iterator[Batch]:
        self._profiles.end()
        return iter(())

    def memo(self) -> None:
        return None

    def write(self, batch: Batch, stack: ExitStack) -> None:
        raise AssertionError("its encoder makes no batches")

    def after_capture(self, tally: Tally) -> str:
        return ""

    def after_all(self) -> tuple[str, bool]:
        return "", True
