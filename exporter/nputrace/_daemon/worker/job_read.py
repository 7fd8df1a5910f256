"""Carry out one job: open a changed file or directory, and encode what is new in it.

A worker only reads the state. The daemon stores each `Chunk` in one transaction, so a read that
stops halfway has simply exported fewer records.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from nputrace._config import as_text
from nputrace._daemon.jobs import Chunk, Job, Outcome
from nputrace._daemon.worker.capture_read import CaptureRead
from nputrace._daemon.worker.fingerprints import is_same
from nputrace._daemon.worker.stream_matching import StreamMatcher, Undecided, family_of
from nputrace._input.archives import is_archive
from nputrace._input.folder import Folder
from nputrace._input.source import ReadContext, Source, open_file
from nputrace._model.diagnostics import NOT_A_CAPTURE, CaptureError, Code, Diagnostics, Severity
from nputrace._model.identity import digest
from nputrace._pipeline import sidecar
from nputrace._pipeline.captures import ReadableCapture, captures_in
from nputrace._state.checkpoints import (
    UNRECOGNISED,
    Checkpoints,
    Problem,
    Progress,
    Stream,
    UnfinishedRecord,
)
from nputrace._state.upgrade.fingerprints import was_exported_as_a_log


def read(job: Job, checkpoints: Checkpoints) -> Iterator[Chunk | Outcome]:
    """Read a job's capture once for each group of destinations that have the same checkpoint."""
    # A new stream has the same name for all destinations. The name begins with the time, so that
    # a commit adds to the end of each index on it, and does not rewrite pages all over them.
    new_name = f"{time.time_ns() >> 20:011x}{os.urandom(4).hex()}"
    groups: dict[tuple[Progress | None, Stream | None], list[str]] = defaultdict(list)
    stored = {name: checkpoints.progress(job.path, name) for name in job.encodings}
    leader = max(stored, key=lambda name: _how_far(stored[name]))
    for destination, progress in stored.items():
        if not (progress and progress.finished and progress.version == job.version):
            stream = checkpoints.stream(progress.stream if progress else None, destination)
            groups[progress, stream].append(destination)
    family = job.path if job.folder else family_of(job.path)
    for (progress, stream), destinations in groups.items():
        matcher = StreamMatcher(checkpoints, destinations[0], job.path, family, progress, stream)
        yield from _JobRead(job, matcher, destinations, new_name, leader in destinations).run()


def _how_far(progress: Progress | None) -> tuple[bool, int, bool]:
    """Return a sort key for how far a destination has read a file.

    Destinations that lag behind get reads of their own, which the metrics and the history ignore.
    """
    if not progress:
        return False, 0, False
    return bool(progress.stream), progress.version.changed_ns, progress.finished


class _JobRead:
    """One read of a job's file or directory, for destinations that share a checkpoint."""

    def __init__(
        self, job: Job, matcher: StreamMatcher, destinations: list[str], name: str, counts: bool
    ) -> None:
        self._job, self._matcher, self._new_name, self._final = job, matcher, name, job.final
        progress = matcher.progress or Progress(job.version)
        progress = progress._replace(version=job.version, finished=False, problem=None)
        self._outcome = Outcome(destinations, progress, counts=counts)
        self._diagnostics, self._sidecar_faults = Diagnostics(job.title), Diagnostics(job.title)

    def run(self) -> Iterator[Chunk | Outcome]:
        folder, outcome = self._job.folder, self._outcome
        doubtful = bool(folder)  # nothing marks the end of a directory
        try:
            if not folder:
                yield from self._export_file()
            elif self._final:
                yield from self._export(folder._replace(others=ReadContext(follow_links=False)))
        except Undecided:
            doubtful = True
        faults = list(self._diagnostics)
        outcome.settled = self._final or not (doubtful or faults or outcome.failed_members)
        errors = (Problem.of(fault) for fault in faults if fault.severity is Severity.ERROR)
        problem = next(errors, None) if outcome.settled else None
        # The next start tries a failed file again, since a mount or more memory may have cured it.
        has_failed = outcome.failed_members or (problem and problem.code not in UNRECOGNISED)
        finished = outcome.settled and not (outcome.holds or has_failed)
        outcome.progress = outcome.progress._replace(finished=finished, problem=problem)
        outcome.diagnostics = [*faults, *self._sidecar_faults]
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
            yield from self._export(source)
        self._outcome.affected = list(map(str, source.affects))
        is_companion = any(fault.code is Code.COMPANION for fault in self._diagnostics)
        if is_companion and not (earlier and earlier.version == job.version):
            self._outcome.affected += self._matcher.checkpoints.open_ended_beside(job.path)

    def _is_input(self, path: Path) -> bool:
        return self._job.root.includes(str(path)) and not self._job.root.passes_over(str(path))

    def _export(self, content: Source | Folder) -> Iterator[Chunk | Outcome]:
        job, root, faults = self._job, self._job.root, Diagnostics(self._job.title)
        # A rotated copy uses its log's sidecar. The root's own would be outside the watched tree.
        names = () if job.path == str(root.path) else (job.path, family_of(job.path))
        beside = sidecar.find(map(Path, dict.fromkeys(names)))
        captures = captures_in(content, root.relative(job.path), root.settings, beside, faults)
        with closing(captures):
            if isinstance(content, Source) and is_archive(content):
                yield from self._export_archive(content, captures, faults)
                return
            [capture] = captures
        reading = CaptureRead(job, self._matcher, capture, self._diagnostics, self._outcome)
        yield from reading.run(self._new_name, self._final)
        if reading.stream:
            self._sidecar_faults.adopt(capture.sidecar_faults)

    def _export_archive(
        self, archive: Source, members: Iterator[ReadableCapture], faults: Diagnostics
    ) -> Iterator[Chunk | Outcome]:
        """Export each capture in an archive to a stream of its own, with an outcome of its own.

        The names of those streams share a prefix, which is what the archive's progress stores. So
        they follow a renamed archive, and packing it again sends only the captures that are new.
        """
        job, matcher, outcome = self._job, self._matcher, self._outcome
        prefix = outcome.progress.stream or matcher.twin_stream() or self._new_name
        progress = outcome.progress._replace(stream=prefix, cursor=None)
        was_exported = was_exported_as_a_log(archive, matcher.own, is_same)
        token, found = f"archive {archive.size}", False
        for capture in members:
            if faults.is_cut_short() and token not in job.ripe and not found:
                break
            name = capture.member or ""
            title = f"{job.title}/{name}".rstrip("/")
            own = Outcome(outcome.destinations, progress, counts=outcome.counts, title=title)
            its_matcher, its_faults = matcher.for_member(prefix, name), Diagnostics(title)
            reading = CaptureRead(job, its_matcher, capture, its_faults, own)
            with suppress(Undecided):
                new_name = f"{prefix}/{digest(self._new_name, name)}"
                yield from reading.run(new_name, True, was_exported and not its_matcher.own)
            if its_matcher.own or reading.stream:
                found, outcome.progress = True, progress
                its_faults.adopt(capture.sidecar_faults)
            for fault in (fault for fault in its_faults if fault.code not in NOT_A_CAPTURE):
                if fault.severity is Severity.ERROR:
                    outcome.failed_members.setdefault(as_text(name), fault)
                else:
                    own.diagnostics.append(fault)
            if own.tally.spans:
                own.settled = True
                yield own
        if (cut := faults.cut_after(None)) and token not in job.ripe and not found:
            outcome.holds[token] = UnfinishedRecord(None, cut.cause)
        else:
            self._report_archive(faults, found)

    def _report_archive(self, faults: Diagnostics, has_captures: bool) -> None:
        """Sort the faults of unpacking into those of single members and those of the archive."""
        title, diagnostics = self._job.title, self._diagnostics
        failed = self._outcome.failed_members
        for fault in faults:
            if fault.file != title:
                member = fault.file.removeprefix(f"{title}/")
                failed[member] = replace(fault, severity=Severity.ERROR)
            elif fault.severity is Severity.ERROR or not has_captures:
                diagnostics.fail(CaptureError(fault.code, fault.cause, fault.remedy))
            else:
                diagnostics.warn(fault.code, fault.counted_cause, fault.remedy)
        if not (has_captures or diagnostics or failed):
            cause, remedy = "it holds no capture", "`nputrace formats` lists what can be read"
            diagnostics.fail(CaptureError(Code.UNKNOWN_FORMAT, cause, remedy))
