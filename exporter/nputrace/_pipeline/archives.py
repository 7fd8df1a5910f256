"""The captures in an archive, each with its own settings, for the commands and for the daemon."""

import re
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nputrace._config import Settings
from nputrace._config.path_templates import values_in
from nputrace._config.precedence import with_path
from nputrace._formats.discovery import find_captures
from nputrace._formats.registry import FORMATS, is_binary_capture
from nputrace._input.archives import (
    MAX_NESTING,
    Budget,
    Wanted,
    is_archive,
    scratch_directory,
    unpack,
)
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._pipeline import sidecar

_SUFFIX = re.compile(r"(?<=[^/])\.(?:tar(?:\.(?:gz|bz2|xz))?|tgz|tbz2?|txz|zip)$", re.IGNORECASE)
_CONTEXT = ReadContext(is_input=lambda path: True, follow_links=False)


class Member(NamedTuple):
    #: Its path inside the archive. Empty if the archive as a whole is one capture.
    name: str
    #: Open until the next member is taken.
    capture: Source | Folder
    settings: Settings
    sidecar_faults: Diagnostics


def without_suffix(path: str) -> str:
    """`night.tar.gz` stands for the directory `night`."""
    return _SUFFIX.sub("", path)


def members(
    archive: Source,
    relative: str,
    settings: Settings,
    diagnostics: Diagnostics,
    sidecar_path: Path | None = None,
    *,
    is_root: bool = False,
) -> Generator[Member, None, None]:
    """The archive's own faults are in `diagnostics` before the first member is yielded.

    `relative` is the archive's path as path templates see it. With `is_root`, it was named itself,
    and so stands for a tree of captures, as a named directory does.
    """
    places = ("" if is_root else str(PurePosixPath(relative).parent), without_suffix(relative))
    context = ReadContext(follow_links=archive.others.follow_links)
    for name, capture, its_sidecar in _captures(archive, Budget(archive.size), diagnostics):
        # As unpacked where it lies; or, if no template fits that, in a directory of its own name.
        paths = [PurePosixPath(place, name).as_posix() for place in places]
        is_folder, faults = isinstance(capture, Folder), Diagnostics(name)
        fitting = (
            p for p in paths if p != "." and values_in(p, is_folder, settings.path_templates)
        )
        own = with_path(settings, next(fitting, paths[1]), is_folder)
        own = sidecar.with_sidecar(own, sidecar_path, context, diagnostics)
        own = sidecar.with_sidecar(own, its_sidecar, _CONTEXT, faults)
        yield Member(name, capture, own, faults)


def _captures(
    archive: Source, budget: Budget, diagnostics: Diagnostics, depth: int = 1
) -> Iterator[tuple[str, Source | Folder, Path | None]]:
    markers = {marker for format in FORMATS.values() for marker in format.markers}
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_directory())
            # A profiler's directory is known by its name, which may be only the archive's.
            root = scratch / (without_suffix(archive.path.name) if archive.path else "archive")
            root.mkdir()
            unpack(archive, root, budget, diagnostics, Wanted(markers, is_binary_capture))
        except OSError as error:  # none is read, since a capture's other files may be missing
            cause = f"it cannot be unpacked in {tempfile.tempdir or 'TMPDIR'} ({error.strerror})"
            remedy = "make room there, or set TMPDIR to a larger disk"
            diagnostics.fail(CaptureError(Code.UNREADABLE, cause, remedy))
            return
        for found in list(find_captures(str(root), lambda _, error: diagnostics.fail(error))):
            path = Path(found.path)
            name = path.relative_to(root).as_posix() if path != root else ""
            if found.folder:
                yield name, found.folder._replace(others=_CONTEXT), sidecar.find([path])
                continue
            with open_file(path, _CONTEXT) as source:
                if not is_archive(source):
                    yield name, source, sidecar.find([path])
                elif depth == MAX_NESTING:
                    cause = f"it has archives in archives more than {MAX_NESTING} deep"
                    diagnostics.fail(CaptureError(Code.LIMIT, cause, "unpack the outer ones"))
                else:
                    faults = diagnostics.about(name)
                    for inner, capture, beside in _captures(source, budget, faults, depth + 1):
                        yield f"{name}/{inner}".rstrip("/"), capture, beside or sidecar.find([path])
