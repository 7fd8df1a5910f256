"""Read the inputs of one command, or of one call of the library."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from nputrace._config import Settings, as_text
from nputrace._config.precedence import with_path
from nputrace._formats import registry
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source
from nputrace._model.diagnostics import (
    NOT_A_CAPTURE,
    CaptureError,
    Code,
    Diagnostic,
    Diagnostics,
    Severity,
)
from nputrace._model.traces import Trace
from nputrace._pipeline import sidecar
from nputrace._pipeline.inputs import Input, find_inputs
from nputrace._pipeline.parenting import BytesByTrace
from nputrace._pipeline.stages import run_stages
from nputrace._timeline.traces import Origin


class Reading:
    def __init__(
        self, paths: tuple[str, ...], settings: Settings, report: Callable[[Diagnostic], None]
    ) -> None:
        self._settings, self._report = settings, report
        self.inputs = find_inputs(paths, lambda path, e: report(Diagnostic.of(as_text(path), e)))
        self._streams = {one.stream for one in self.inputs}
        self._used = BytesByTrace()
        # Whether a companion is out of place is known only when all inputs have been read.
        self._companions: list[tuple[Input, Diagnostic]] = []
        self._used_companions: set[str] = set()

    def traces(
        self, one: Input, on_read: Callable[[int], None] = lambda size: None
    ) -> Iterator[Trace]:
        """Its faults are reported at the end. Only a fault of this machine raises."""
        diagnostics, sidecar_faults = Diagnostics(str(one)), Diagnostics(str(one))
        others = ReadContext(lambda path: os.path.realpath(path) in self._streams, on_read=on_read)
        found = False
        with ExitStack() as stack:
            try:
                capture = stack.enter_context(one.open(others))
            except (OSError, CaptureError) as error:
                diagnostics.fail(error)
            else:
                try:
                    for trace in self._traces(one, capture, diagnostics, sidecar_faults):
                        found = True
                        yield trace
                except OSError:
                    raise  # readers keep theirs
                except Exception as error:
                    diagnostics.fail(error)
                if isinstance(capture, Source):
                    self._used_companions.update(map(os.path.realpath, capture.companions))
        if not found:
            diagnostics.nothing_read()
        for diagnostic in chain(diagnostics, sidecar_faults if found else ()):
            if diagnostic.code is Code.COMPANION:
                self._companions.append((one, diagnostic))
            else:
                self._say(one, diagnostic)

    def finish(self) -> None:
        for one, diagnostic in self._companions:
            if one.stream not in self._used_companions:
                self._say(one, diagnostic)

    def _traces(
        self, one: Input, capture: Source | Folder, faults: Diagnostics, sidecar_faults: Diagnostics
    ) -> Iterator[Trace]:
        settings = self._settings
        if one.path and capture.path:
            beside = sidecar.find([one.path.absolute()])
            self._used_companions.update([os.path.realpath(beside)] if beside else [])
            settings = with_path(settings, one.relative, bool(one.folder))
            settings = sidecar.with_sidecar(settings, beside, ReadContext(), sidecar_faults)
        origin = Origin(one.stream, one.name if capture.path else None, capture.modified_ns)
        records = registry.read(capture, settings, faults)
        return run_stages(records, origin, settings, faults, self._used)

    def _say(self, one: Input, diagnostic: Diagnostic) -> None:
        if one.tree and diagnostic.code in NOT_A_CAPTURE:
            diagnostic = replace(diagnostic, severity=Severity.SKIPPED)
        self._report(diagnostic)
