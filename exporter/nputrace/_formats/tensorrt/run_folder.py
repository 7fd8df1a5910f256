"""Read the `--exportTimes` and `--exportProfile` files of one run as one capture.

The user chooses their names. So two inputs are a pair when their directory has no other file of
either kind, each holds one run, and they were written together. The pair's spans come from the
times, and the profile's layers follow them as a summary.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nputrace._config import Settings
from nputrace._formats.common.benchmark_runs import as_separate_pass, is_of_same_run
from nputrace._formats.tensorrt import exports
from nputrace._input.siblings import sibling, sibling_names
from nputrace._input.source import Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import Record

#: Only files with such names are opened. A directory with more of them is not of one run.
_NAME = r"(?i)(?<!\.nputrace)\.(?:json|profile|times?|timing)(?:\.gz)?$"
_MAX_FILES = 12
_TIMES, _PROFILE = b'"startComputeMs"', b'"averageMs"'
_HEAD_BYTES = 1 << 16
#: The profile's pass follows the timed one, and takes about as long.
_SAME_RUN_NS = 600 * 10**9


def read_times(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    last = None
    for last in exports.read_times(source, settings, diagnostics):
        yield last
    if not (last and (path := _partner(source, _PROFILE))):
        return
    with suppress(OSError, CaptureError), open_file(path, source.others) as profile:
        if layers := _layers_of_pair(source, profile, settings):
            source.companions.append(path)
            yield layers
            return
    source.affects.append(path)  # it may have been left for these times


def read_profile(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    if path := _partner(source, _TIMES):
        is_pair = False
        with suppress(OSError, CaptureError), open_file(path, source.others) as times:
            first = next(exports.read_times(times, settings, Diagnostics("")), None)
            is_pair = bool(first and _layers_of_pair(times, source, settings))
        if is_pair:
            source.affects.append(path)
            cause = f"its layers are read with the inferences of {path.name}"
            raise CaptureError(Code.COMPANION, cause, "convert it alone to see it apart")
    return exports.read_profile(source, settings, diagnostics)


def _partner(source: Source, marker: bytes) -> Path | None:
    """Return the trtexec JSON file that belongs with this one, or None.

    It must be the only other export in the directory, have this marker, and be of the same run.
    """
    names = sibling_names(source, _NAME)
    if len(names) > _MAX_FILES or not source.path or source.path.name not in names:
        return None
    paths = filter(None, (sibling(source, name) for name in names))
    others = [(path, kinds) for path in paths if (kinds := _markers_in(path, source))]
    if len(others) != 1:
        return None
    [(path, kinds)] = others
    return path if kinds == [marker] and is_of_same_run(source, path, _SAME_RUN_NS) else None


def _markers_in(path: Path, beside: Source) -> list[bytes]:
    with suppress(OSError, CaptureError), open_file(path, beside.others) as source:
        head = source.first_bytes(_HEAD_BYTES)
        return [marker for marker in (_TIMES, _PROFILE) if marker in head]
    return []


def _layers_of_pair(times: Source, profile: Source, settings: Settings) -> Record | None:
    """Return the layers of a trtexec profile, as a summary of the run in its times file.

    Return None if either file holds several runs, or if the profile is damaged.
    """
    faults = Diagnostics("")
    records = list(exports.read_profile(profile, settings, faults))
    if faults or len(records) != 1 or sum(chunk.count("[") for chunk in times.chunks()) != 1:
        return None
    layers = as_separate_pass(records[0])
    layers.key, layers.draft_key, layers.line = "ops", None, None  # another profile revises it
    return layers
