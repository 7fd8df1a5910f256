"""Decide from a file's content which readers get it, and say why if none does.

A binary file is claimed by one reader. A text is searched once for the markers of all layouts,
and read in each layout whose marker it holds, since one log may hold several profilers' reports.
"""

from collections.abc import Iterable
from typing import NamedTuple

from nputrace._formats.cursor import Cursor
from nputrace._formats.interface import FormatEntry, Layout, own_output
from nputrace._input.edges import Edges
from nputrace._input.folder import Folder
from nputrace._input.learnt_prefixes import learn_prefixes, with_writers_numbers
from nputrace._input.log_prefixes import is_bare_document
from nputrace._input.marker_search import MARKER_BYTES
from nputrace._input.source import Bookmark, Source
from nputrace._model.diagnostics import CaptureError, Code
from nputrace._model.records import SIDECAR_SUFFIX
from nputrace._model.traces import OWN_OUTPUT_MARK, OWN_PFTRACE_MARK

#: A header may have come before the lines that confirm its prefix.
_CONTEXT_BYTES = 1 << 14
#: One writer's header may have come long before another's.
_WRITERS_CONTEXT_BYTES = 1 << 18


class Candidate(NamedTuple):
    format: FormatEntry
    layout: Layout
    #: The layout's key in `Cursor.places`.
    key: str


def refuse_own_files(source: Source) -> None:
    """Raise if the file is a sidecar, or a trace that nputrace wrote."""
    if source.path and source.path.name.endswith(SIDECAR_SUFFIX):
        cause = "this is a sidecar, which describes a capture"
        raise CaptureError(Code.COMPANION, cause, "give the capture that it is named after")
    is_pftrace = source.stored(0, len(OWN_PFTRACE_MARK)) == OWN_PFTRACE_MARK
    if is_pftrace or source.head().startswith(OWN_OUTPUT_MARK):
        raise own_output()


def refuse_bulk_binary(source: Source, formats: list[FormatEntry]) -> None:
    """Raise if a file is binary at both ends, and has no profiler's marker at either.

    A log may begin with binary noise from a booting board, so its start alone proves nothing.
    """
    edges = Edges(source) if source.is_binary() else None
    if edges and edges.are_binary() and not edges.mention(all_markers(formats)):
        cause = "the file is binary at both ends, so it was not searched"
        remedy = "if it holds a log, save that as UTF-8, or name the file to `nputrace convert`"
        raise CaptureError(Code.BINARY, cause, remedy)


def all_markers(formats: Iterable[FormatEntry]) -> set[str]:
    return {marker for format in formats for marker in format.markers}


def find_layouts(source: Source, formats: list[FormatEntry], cursor: Cursor) -> list[Candidate]:
    """Return the layouts to try, with last resorts last, and learn the file's line prefixes."""
    unsearched = source.from_bookmark(Bookmark(max(cursor.searched - MARKER_BYTES, 0)))
    decisive = [marker for format in formats for marker in format.decisive_markers]
    present = unsearched.find(all_markers(formats), decisive)
    layouts = []
    for format in formats:
        for layout in format.layouts:
            key = f"{format.name} {layout.name}"
            if key in cursor.places or not present.isdisjoint(layout.markers):
                layouts.append(Candidate(format, layout, key))
    if _learn_prefixes(source, layouts, cursor) and cursor.searched:
        # Earlier reads may have passed over lines that have the new prefix.
        cursor.searched, cursor.places, cursor.quiet = 0, {}, frozenset()
        return find_layouts(source, formats, cursor)
    return sorted(layouts, key=lambda found: found.layout.last_resort)


def has_unread_events(last_resort: Candidate, layouts: list[Candidate], cursor: Cursor) -> bool:
    """Decide whether a last resort reads trace events that no other layout has taken."""
    rivals = (found for found in layouts if found.layout.reads_events and found is not last_resort)
    return last_resort.layout.reads_events and not any(one.key in cursor.places for one in rivals)


def _learn_prefixes(source: Source, layouts: list[Candidate], cursor: Cursor) -> bool:
    """Learn the loggers' prefixes of the lines after the cursor. Return whether any is new.

    Each layout learns its own, since another layout's header may be in this file only by chance.
    """
    if not cursor.searched and is_bare_document(source):
        return False
    recent = source.from_bookmark(Bookmark(max(cursor.searched - _CONTEXT_BYTES, 0)))
    earlier = source.from_bookmark(Bookmark(max(cursor.searched - _WRITERS_CONTEXT_BYTES, 0)))
    before = dict(cursor.prefixes)
    for format, layout, key in layouts:
        headers = set(layout.markers if layout.headers is None else layout.headers)
        known = before.get(key, [])
        if found := learn_prefixes(recent, recent.find(headers), format.own_prefix, known):
            cursor.prefixes[key] = with_writers_numbers(earlier, headers, found)
    return cursor.prefixes != before


def explain_refusal(capture: Source | Folder, formats: list[FormatEntry]) -> CaptureError:
    """Return the error that says why no reader found anything in a capture."""
    remedy = "`nputrace formats` lists what can be read"
    is_binary = isinstance(capture, Source) and capture.is_binary()
    if isinstance(capture, Source) and not (is_binary or capture.head().strip()):
        remedy = "check that profiling was on, and that the program ran to its end"
        return CaptureError(Code.EMPTY, "the file is empty", remedy)
    if faults := [format.fault for format in formats if format.fault]:
        cause = f"no profile was found in it, but {faults[0]}"
        return CaptureError(Code.PLUGIN, cause, "fix or uninstall the plug-in")
    if is_binary:
        remedy = f"if it is text, save it as UTF-8; if it is an archive, unpack it; {remedy}"
        return CaptureError(Code.BINARY, "the file is binary", remedy)
    which = formats[0].name if len(formats) == 1 else "known"
    return CaptureError(Code.UNKNOWN_FORMAT, f"no {which} profile was found in it", remedy)
