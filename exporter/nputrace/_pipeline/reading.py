"""Read the inputs of one command, or of one call of the library."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from nputrace._config import Settings, as_text
from nputrace._config.precedence import with_path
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
from nputrace._model.traces import Trace
from nputrace._pipeline import sidecar
from nputrace._pipeline.archives import members
from nputrace._pipeline.inputs import Input, find_inputs
from nputrace._pipeline.parenting import BytesByTrace
from nputrace._pipeline.stages import run_stages
from nputrace._timeline.traces import Origin


class Reading:
    """Take each of `inputs` in turn, and finish its `traces` before taking the next."""

    def __init__(
        self,
        paths: tuple[str, ...],
        settings: Settings,
        report: Callable[[Diagnostic], None],
        *,
        own_traces: bool = False,
    ) -> None:
        """With `own_traces`, a Chrome trace that nputrace wrote is read if it is named itself."""
        self._settings, self._report, self._own_traces = settings, report, own_traces
        self._files = find_inputs(paths, lambda path, e: report(Diagnostic.of(as_text(path), e)))
        self._streams = {file.stream for file in self._files}
        self._used = BytesByTrace()
        self._on_read: Callable[[int], None] = lambda size: None
        self._context = ReadContext(
            lambda path: os.path.realpath(path) in self._streams,
            on_read=lambda size: self._on_read(size),
        )
        self._capture: Source | Folder
        # Whether a companion is out of place is known only when all inputs have been read.
        self._companions: list[tuple[Input, str, Diagnostic]] = []
        self._used_companions: set[str] = set()

    @property
    def inputs(self) -> Iterator[Input]:
        """Each capture that can be opened. An archive is unpacked only when its turn comes."""
        for file in self._files:
            with ExitStack() as stack:
                try:
                    self._capture = capture = stack.enter_context(file.open(self._context))
                    inputs = self._inputs_in(file, capture)
                except (OSError, CaptureError) as error:
                    self._report_about(file, Diagnostic.of(str(file), error))
                    continue
                yield from inputs
        for companion, real_path, diagnostic in self._companions:
            if real_path not in self._used_companions:
                self._report_about(companion, diagnostic)

    def _inputs_in(self, file: Input, capture: Source | Folder) -> Iterable[Input]:
        if isinstance(capture, Folder):
            return [file]
        if is_archive(capture):
            return self._members(file, capture)
        if self._own_traces and not file.tree:
            from nputrace._pipeline.own_trace import is_own_trace

            if is_own_trace(capture):
                return self._converted_captures(file, capture)
        return [file]

    def _converted_captures(self, file: Input, source: Source) -> Iterator[Input]:
        from nputrace._pipeline.own_trace import own_traces

        faults = Diagnostics(str(file))
        titled = own_traces(source, self._settings, faults)
        for (title, _), group in groupby(titled, lambda pair: (pair[0], pair[1].capture_id)):
            yield file._replace(converted=(title, map(itemgetter(1), group)))
        for diagnostic in faults:
            self._report(diagnostic)

    def _members(self, file: Input, archive: Source) -> Iterator[Input]:
        faults, is_empty = Diagnostics(str(file)), True
        beside = self._sidecar_of(file) if archive.path else None
        found = members(
            archive, file.relative, self._settings, faults, beside, is_root=not file.tree
        )
        with closing(found):
            for member in found:
                self._capture, is_empty = member.capture, False
                yield file.of_member(member)
        if is_empty and not faults:
            cause = "the archive has no files, or only hidden ones such as those below `.cache`"
            remedy = "pack it again from inside the captures' directory"
            faults.fail(CaptureError(Code.EMPTY, cause, remedy))
        for diagnostic in faults:
            self._report_about(file, diagnostic)

    def traces(
        self, current: Input, on_read: Callable[[int], None] = lambda size: None
    ) -> Iterator[Trace]:
        """Its faults are reported at the end. Only a fault of this machine raises."""
        if current.converted:
            yield from current.converted[1]
            return
        diagnostics, sidecar_faults = Diagnostics(str(current)), Diagnostics(str(current))
        capture, self._on_read, found = self._capture, on_read, False
        try:
            for trace in self._traces(current, diagnostics, sidecar_faults):
                found = True
                yield trace
        except OSError:
            raise  # readers keep theirs
        except Exception as error:
            diagnostics.fail(error)
        self._on_read = lambda size: None
        if isinstance(capture, Source):
            self._used_companions.update(map(os.path.realpath, capture.companions))
        if not found:
            diagnostics.nothing_read()
        for diagnostic in chain(diagnostics, sidecar_faults if found else ()):
            if diagnostic.code is Code.COMPANION:
                real_path = os.path.realpath(capture.path or "-")
                self._companions.append((current, real_path, diagnostic))
            else:
                self._report_about(current, diagnostic)

    def _traces(
        self, current: Input, faults: Diagnostics, sidecar_faults: Diagnostics
    ) -> Iterator[Trace]:
        capture, settings = self._capture, self._settings
        if current.member:
            settings = current.member.settings
            sidecar_faults.adopt(current.member.sidecar_faults)
        elif capture.path:
            settings = with_path(settings, current.relative, bool(current.folder))
            beside = self._sidecar_of(current)
            settings = sidecar.with_sidecar(settings, beside, ReadContext(), sidecar_faults)
        origin = Origin(current.stream, current.name if capture.path else None, capture.modified_ns)
        records = registry.read(capture, settings, faults, thorough=not current.tree)
        return run_stages(records, origin, settings, faults, self._used)

    def _sidecar_of(self, file: Input) -> Path | None:
        beside = sidecar.find([file.path.absolute()] if file.path else [])
        self._used_companions.update([os.path.realpath(beside)] if beside else [])
        return beside

    def _report_about(self, current: Input, diagnostic: Diagnostic) -> None:
        if current.tree and diagnostic.code in NOT_A_CAPTURE:
            diagnostic = replace(diagnostic, severity=Severity.SKIPPED)
        self._report(diagnostic)


def is_among_inputs(output: str, paths: tuple[str, ...]) -> bool:
    """Whether writing this file would destroy something that reading these paths uses.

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
