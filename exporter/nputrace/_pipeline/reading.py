"""Read the inputs of one command, or of one call of the library."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from nputrace._config import Settings, as_text
from nputrace._formats import registry
from nputrace._input.archives import is_archive
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file
from nputrace._model.diagnostics import (
    NOT_A_CAPTURE,
    CaptureError,
    Code,
    Diagnostic,
    Diagnostics,
    Severity,
)
from nputrace._model.records import SIDECAR_SUFFIX
from nputrace._model.traces import PlacedTrace
from nputrace._pipeline import sidecar
from nputrace._pipeline.captures import captures_in
from nputrace._pipeline.inputs import Input, find_inputs
from nputrace._pipeline.model_file import with_model_file
from nputrace._pipeline.parenting import BytesByTrace
from nputrace._pipeline.stages import run_stages
from nputrace._timeline.traces import Origin


@dataclass(slots=True)
class Companions:
    """Tracks companion files, so that any which no capture used can be reported at the end."""

    #: Real paths, each with what to report if no capture uses it.
    found: list[tuple[str, Diagnostic]] = field(default_factory=list)
    used: set[str] = field(default_factory=set)

    def add(self, later: "Companions") -> None:
        self.found += later.found
        self.used |= later.used


class Reading:
    """Reads a command's paths. Take each of `inputs`, and finish its `traces` before the next."""

    def __init__(
        self,
        paths: tuple[str, ...],
        settings: Settings,
        report: Callable[[Diagnostic], None],
        *,
        own_traces: bool = False,
    ) -> None:
        """Find the inputs. Each fault is passed to `report`.

        With `own_traces`, a Chrome trace that nputrace wrote is read too, if `paths` names it.
        """
        self._settings, self.report, self._own_traces = settings, report, own_traces
        self.files = find_inputs(paths, lambda path, e: report(Diagnostic.of(as_text(path), e)))
        self.companions = Companions()
        self._streams = {file.stream for file in self.files}
        self._used = BytesByTrace()
        self._on_read: Callable[[int], None] | None = None

    def __getstate__(self) -> dict[str, object]:
        """Leave out `report`, which belongs to this process."""
        return {**vars(self), "report": None}

    @property
    def inputs(self) -> Iterator[Input]:
        """Yield each capture that can be opened. An archive is unpacked only in its turn."""
        for file in self.files:
            yield from self.inputs_of(file)
        self.report_unused_companions()

    def inputs_of(self, file: Input) -> Generator[Input, None, None]:
        """Yield the captures in one of `files`, and then report the file's own faults."""
        faults = Diagnostics(str(file))
        context = ReadContext(
            lambda path: os.path.realpath(path) in self._streams,
            on_read=lambda size: self._on_read(size) if self._on_read else None,
        )
        try:
            with file.open(context) as content:
                yield from self._inputs_in(file, content, faults)
        except Exception as error:
            faults.fail(error)
        for diagnostic in faults:
            self.report(_about(file, diagnostic))

    def report_unused_companions(self) -> None:
        for real_path, diagnostic in self.companions.found:
            if real_path not in self.companions.used:
                self.report(diagnostic)

    def _inputs_in(
        self, file: Input, content: Source | Folder, faults: Diagnostics
    ) -> Iterator[Input]:
        if self._own_traces and not file.tree and isinstance(content, Source):
            from nputrace._pipeline.own_trace import is_own_trace, own_traces

            if not is_archive(content) and is_own_trace(content):
                titled = own_traces(content, self._settings, faults)
                for (title, _), pairs in groupby(titled, lambda one: (one[0], one[1].capture_id)):
                    traces = with_model_file(map(itemgetter(1), pairs), self._settings, faults)
                    yield file._replace(converted=(title, traces))
                return
        beside = sidecar.find([file.path.absolute()]) if file.path and content.path else None
        if beside:
            self.companions.used.add(os.path.realpath(beside))
        capture, is_root = None, not file.tree
        found = captures_in(content, file.relative, self._settings, beside, faults, is_root=is_root)
        with closing(found):
            for capture in found:
                yield file.opened(capture)
        if not (capture or faults):
            cause = "the archive has no files, or only hidden ones such as those below `.cache`"
            raise CaptureError(
                Code.EMPTY, cause, "pack it again from inside the captures' directory"
            )

    def traces(
        self, current: Input, on_read: Callable[[int], None] | None = None
    ) -> Iterator[PlacedTrace]:
        """Yield an input's traces, and then report its faults.

        Only a fault of this machine, such as a full disk, is raised.
        """
        if not (capture := current.capture):
            yield from current.converted[1] if current.converted else ()
            return
        content, faults = capture.content, Diagnostics(str(current))
        origin = Origin(current.stream, current.name if content.path else None, content.modified_ns)
        self._on_read, found = on_read, False
        try:
            records = registry.read(content, capture.settings, faults, thorough=not current.tree)
            for trace in run_stages(records, origin, capture.settings, faults, self._used):
                found = True
                yield trace
        except OSError:
            raise  # readers report their own, so this one is not the input's fault
        except Exception as error:
            faults.fail(error)
        self._on_read = None
        if isinstance(content, Source):
            self.companions.used.update(map(os.path.realpath, content.companions))
        if found:
            faults.adopt(capture.sidecar_faults)
        else:
            faults.nothing_read()
        for diagnostic in faults:
            if diagnostic.code is Code.COMPANION:
                real_path = os.path.realpath(content.path or "-")
                self.companions.found.append((real_path, _about(current, diagnostic)))
            else:
                self.report(_about(current, diagnostic))


def _about(current: Input, diagnostic: Diagnostic) -> Diagnostic:
    """Return a diagnostic to report. For a file in a tree, not being a capture is only a skip."""
    if current.tree and diagnostic.code in NOT_A_CAPTURE:
        return replace(diagnostic, severity=Severity.SKIPPED)
    return diagnostic


def is_among_inputs(output: str, paths: tuple[str, ...]) -> bool:
    """Return whether writing this output file would destroy one of the inputs.

    An earlier output in a directory of captures is no input, and may be replaced.
    """
    target = os.path.realpath(output)
    if target in (os.path.realpath(path) for path in paths if path != "-"):
        return True
    if not os.path.isfile(target):  # noqa: PTH113 (Path.is_file raises on what it may not see)
        return False
    inputs = find_inputs(paths, lambda path, error: None)
    if target.endswith(SIDECAR_SUFFIX):
        sidecars = (sidecar.find([each.path.absolute()]) for each in inputs if each.path)
        return target in map(os.path.realpath, filter(None, sidecars))
    parts = {
        os.path.realpath(part) for each in inputs if each.folder for part in each.folder.members
    }
    if target not in parts and all(each.stream != target for each in inputs):
        return False
    faults = Diagnostics(output)
    try:
        with open_file(Path(target)) as source:
            if is_archive(source) or next(registry.read(source, Settings(), faults), None):
                return True
    except (OSError, CaptureError):
        return True
    codes = {fault.code for fault in faults}
    is_bystander = target not in parts and codes <= NOT_A_CAPTURE - {Code.COMPANION}
    return not (is_bystander or Code.OWN_OUTPUT in codes)
