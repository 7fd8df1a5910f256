"""Turn an open file, directory or archive into the captures in it, each with its own settings.

The commands and the daemon both come through here, so they read a capture in the same way.
"""

import re
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nputrace._config import Settings
from nputrace._config.path_templates import values_in
from nputrace._config.precedence import with_path
from nputrace._formats.detection import all_markers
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


class ReadableCapture(NamedTuple):
    """A file, a directory or a member of an archive that is ready to be read."""

    content: Source | Folder
    #: The caller's settings, with what the capture's path and sidecar add.
    settings: Settings
    sidecar_faults: Diagnostics
    #: Its path inside an archive, or None outside one. It is empty if the archive is one capture.
    member: str | None = None


def captures_in(
    content: Source | Folder,
    relative: str,
    settings: Settings,
    sidecar_path: Path | None,
    diagnostics: Diagnostics,
    *,
    is_root: bool = False,
) -> Generator[ReadableCapture, None, None]:
    """Yield the content as one capture, or each capture in it if it is an archive.

    A member stays open until the next is taken, and an archive's own faults are in `diagnostics`
    before the first. `relative` is the path that path templates are matched against. With
    `is_root`, an archive stands for a whole tree, as a directory on the command line does.
    """
    context = ReadContext(follow_links=not content.others or content.others.follow_links)
    if isinstance(content, Folder) or not is_archive(content):
        faults = Diagnostics("")
        if content.path:
            settings = with_path(settings, relative, isinstance(content, Folder))
            settings = sidecar.with_sidecar(settings, sidecar_path, context, faults)
        yield ReadableCapture(content, settings, faults)
        return
    places = ("" if is_root else str(PurePosixPath(relative).parent), _without_suffix(relative))
    for name, member, its_sidecar in _members(content, Budget(content.size), diagnostics):
        # Templates see a member as if it were unpacked beside the archive. If none fits that path,
        # they see it in a directory that is named after the archive.
        beside, inside = (PurePosixPath(place, name).as_posix() for place in places)
        is_folder, faults = isinstance(member, Folder), Diagnostics("")
        fits = beside != "." and values_in(beside, is_folder, settings.path_templates)
        own = with_path(settings, beside if fits else inside, is_folder)
        own = sidecar.with_sidecar(own, sidecar_path, context, diagnostics)
        own = sidecar.with_sidecar(own, its_sidecar, _CONTEXT, faults)
        yield ReadableCapture(member, own, faults, name)


def _without_suffix(path: str) -> str:
    """Return the directory that an archive stands for: `night` for `night.tar.gz`."""
    return _SUFFIX.sub("", path)


def _members(
    archive: Source, budget: Budget, diagnostics: Diagnostics, depth: int = 1
) -> Iterator[tuple[str, Source | Folder, Path | None]]:
    """Unpack an archive, and yield the name, the content and the sidecar of each capture in it."""
    markers = all_markers(FORMATS.values())
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_directory())
            # A profiler's directory is known by its name, which may be only the archive's.
            root = scratch / (_without_suffix(archive.path.name) if archive.path else "archive")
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
                    for inner, capture, beside in _members(source, budget, faults, depth + 1):
                        yield f"{name}/{inner}".rstrip("/"), capture, beside or sidecar.find([path])
