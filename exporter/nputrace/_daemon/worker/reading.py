"""Carry out one job: open a changed file or directory, and encode what is new in it.

A worker only reads the state. The daemon stores each `Chunk` in one transaction, so a read that
stops halfway has simply exported fewer records.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from nputrace._config import Settings
from nputrace._config.precedence import with_path
from nputrace._daemon.jobs import Chunk, Job, Outcome
from nputrace._daemon.worker.archives import read_archive
from nputrace._daemon.worker.capture import CaptureRead
from nputrace._daemon.worker.rotation import StreamMatcher, Undecided, family_of
from nputrace._input.archives import is_archive
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics, Severity
from nputrace._pipeline import sidecar
from nputrace._state.checkpoints import UNRECOGNISED, Checkpoints, Problem, Progress, Stream


def read(job: Job, checkpoints: Checkpoints) -> Iterator[Chunk | Outcome]:
    name = os.urandom(8).hex()  # for a new stream, the same for all destinations
    groups: dict[tuple[Progress | None, Stream | None], list[str]] = defaultdict(list)
    stored = {
        destination: checkpoints.progress(job.path, destination) for destination in job.encodings
    }
    leader = max(stored, key=lambda destination: _advance(stored[destination]))
    for destination, progress in stored.items():
        if not (progress and progress.finished and progress.version == job.version):
            stream = checkpoints.stream(progress.stream if progress else None, destination)
            groups[progress, stream].append(destination)
    for (progress, stream), destinations in groups.items():
        family = job.path if job.folder else family_of(job.path)
        matcher = StreamMatcher(checkpoints, destinations[0], job.path, family, progress, stream)
        yield from _Read(job, matcher, destinations, name, leader in destinations).run()


def _advance(progress: Progress | None) -> tuple[bool, int, bool]:
    if not progress:
        return False, 0, False
    return bool(progress.stream), progress.version.changed_ns, progress.finished


def _sidecar_of(job: Job) -> Path | None:
    """A rotated copy has its log's. That of the root itself would be outside the tree."""
    names = () if job.path == str(job.root.path) else (job.path, family_of(job.path))
    return sidecar.find(map(Path, dict.fromkeys(names)))


def _settings_for(job: Job, faults: Diagnostics) -> Settings:
    settings = with_path(job.root.settings, job.root.relative(job.path), bool(job.folder))
    return sidecar.with_sidecar(settings, _sidecar_of(job), ReadContext(follow_links=False), faults)


class _Read:
    """For destinations that share a checkpoint."""

    def __init__(
        self, job: Job, matcher: StreamMatcher, destinations: list[str], name: str, counts: bool
    ) -> None:
        self._job, self._matcher, self._checkpoints = job, matcher, matcher.checkpoints
        self._new_name, self._final = name, job.final
        progress = matcher.progress or Progress(job.version)
        progress = progress._replace(version=job.version, finished=False, problem=None)
        self._outcome = Outcome(destinations, progress, counts=counts)
        self._diagnostics, self._sidecar_faults = Diagnostics(job.title), Diagnostics(job.title)
        self._has_records = False

    def run(self) -> Iterator[Chunk | Outcome]:
        folder, outcome = self._job.folder, self._outcome
        doubtful = bool(folder)  # nothing marks the end of a directory
        try:
            if not folder:
                yield from self._export_file()
            elif self._final:
                yield from self._export(folder)
        except Undecided:
            doubtful = True
        outcome.diagnostics = faults = list(self._diagnostics)
        outcome.settled = self._final or not (doubtful or faults or outcome.failed_members)
        errors = (Problem.of(fault) for fault in faults if fault.severity is Severity.ERROR)
        problem = next(errors, None) if outcome.settled else None
        # The next start tries a failed file again, since a mount or more memory may have cured it.
        has_failed = outcome.failed_members or (problem and problem.code not in UNRECOGNISED)
        finished = outcome.settled and not (outcome.holds or has_failed)
        outcome.progress = outcome.progress._replace(finished=finished, problem=problem)
        outcome.diagnostics += self._sidecar_faults if self._has_records else ()
        yield outcome

    def _export_file(self) -> Iterator[Chunk | Outcome]:
        job, earlier = self._job, self._matcher.progress
        context = ReadContext(self._is_input, follow_links=False)
        with ExitStack() as stack:
            try:
                source = stack.enter_context(open_file(Path(job.path), context))
            except (OSError, CaptureError) as error:
                self._diagnostics.fail(error)
                return
            if source.inode != job.version.inode:
                self._diagnostics.fail(FileNotFoundError("another file has taken its place"))
                self._final = False
                return
            self._final &= source.modified_ns == job.version.modified_ns
            if is_archive(source):
                yield from read_archive(
                    job,
                    self._matcher,
                    source,
                    _sidecar_of(job),
                    self._diagnostics,
                    self._outcome,
                    self._new_name,
                )
            else:
                yield from self._export(source)
        self._outcome.affected = list(map(str, source.affects))
        is_companion = any(fault.code is Code.COMPANION for fault in self._diagnostics)
        if is_companion and not (earlier and earlier.version == job.version):
            self._outcome.affected += self._checkpoints.open_ended_beside(job.path)

    def _is_input(self, path: Path) -> bool:
        return self._job.root.includes(str(path)) and not self._job.root.passes_over(str(path))

    def _export(self, capture: Source | Folder) -> Iterator[Chunk]:
        reading = CaptureRead(
            self._job,
            self._matcher,
            capture,
            _settings_for(self._job, self._sidecar_faults),
            self._diagnostics,
            self._outcome,
            self._new_name,
            self._final,
        )
        yield from reading.run()
        self._has_records = reading.stream is not None
