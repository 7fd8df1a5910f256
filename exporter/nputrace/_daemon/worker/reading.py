"""Read one changed capture, and encode what is new in it. This is all that a worker does.

It only reads the state. The daemon stores each `Chunk` in one transaction, so a read that stops
halfway has simply exported fewer records.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from nputrace._config import Settings, as_text
from nputrace._config.precedence import with_path
from nputrace._daemon.jobs import Chunk, Job, Outcome
from nputrace._daemon.worker.fingerprints import extends, fingerprint, size_of
from nputrace._daemon.worker.packing import Packer
from nputrace._daemon.worker.streams import Contents, StreamMatcher, Undecided, family_of, key_of
from nputrace._formats import registry
from nputrace._formats.cursor import Cursor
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
from nputrace._model.identity import is_unchanged, record_digest
from nputrace._model.records import Record
from nputrace._pipeline import sidecar
from nputrace._pipeline.stages import run_stages
from nputrace._state.checkpoints import (
    Checkpoints,
    Exported,
    Problem,
    Progress,
    Stream,
    UnfinishedRecord,
)
from nputrace._timeline.traces import Origin


def read(job: Job, checkpoints: Checkpoints) -> Iterator[Chunk | Outcome]:
    name = os.urandom(8).hex()  # for a new stream, the same for all destinations
    groups: dict[tuple[Progress | None, Stream | None], list[str]] = defaultdict(list)
    known = {
        destination: checkpoints.progress(job.path, destination) for destination in job.encodings
    }
    leader = max(known, key=lambda destination: _advance(known[destination]))
    for destination, progress in known.items():
        if not (progress and progress.finished and progress.version == job.version):
            stream = checkpoints.stream(progress.stream if progress else None, destination)
            groups[progress, stream].append(destination)
    for (progress, stream), destinations in groups.items():
        matcher = StreamMatcher(checkpoints, destinations[0], job.path, progress, stream)
        yield from _Read(job, matcher, destinations, name, leader in destinations).run()


def _advance(progress: Progress | None) -> tuple[bool, int, bool]:
    if not progress:
        return False, 0, False
    return bool(progress.stream), progress.version.changed_ns, progress.finished


def _settings_for(job: Job, faults: Diagnostics) -> Settings:
    root = job.root
    settings = with_path(root.settings, root.relative(job.path), bool(job.folder))
    # A rotated copy has its log's sidecar. That of the root itself would be outside the tree.
    names = () if job.path == str(root.path) else dict.fromkeys((job.path, family_of(job.path)))
    return sidecar.with_sidecar(
        settings, sidecar.find(map(Path, names)), ReadContext(follow_links=False), faults
    )


def _spoils_a_cursor(fault: Diagnostic) -> bool:
    """After an error, a reader may not have come to the end of the file."""
    return fault.severity is Severity.ERROR and fault.code not in NOT_A_CAPTURE - {Code.COMPANION}


class _Read:
    def __init__(
        self, job: Job, matcher: StreamMatcher, destinations: list[str], name: str, counts: bool
    ) -> None:
        self._job, self._matcher, self._checkpoints = job, matcher, matcher.checkpoints
        self._new_name, self._final = name, job.final
        progress = matcher.progress or Progress(job.version)
        self._progress = progress._replace(version=job.version, finished=False, problem=None)
        self._outcome = Outcome(destinations, self._progress, counts=counts)
        self._diagnostics, self._sidecar_faults = Diagnostics(job.title), Diagnostics(job.title)
        self._settings = _settings_for(job, self._sidecar_faults)
        self._stream: Stream | None = None
        self._fresh: dict[str, tuple[str, int]] = {}  # digest and revision, until encoded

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
        outcome.settled = self._final or not (doubtful or faults)
        errors = (Problem.of(fault) for fault in faults if fault.severity is Severity.ERROR)
        problem = next(errors, None) if outcome.settled else None
        # The next start tries a failed file again, since a mount or an upgrade may have cured it.
        finished = outcome.settled and not (outcome.holds or problem)
        outcome.progress = self._progress._replace(finished=finished, problem=problem)
        outcome.diagnostics += self._sidecar_faults if self._stream else ()
        yield outcome

    def _export_file(self) -> Iterator[Chunk]:
        job = self._job
        others = ReadContext(self._is_input, self._was_exported, follow_links=False)
        with ExitStack() as stack:
            try:
                source = stack.enter_context(open_file(Path(job.path), others))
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

    def _is_input(self, path: Path) -> bool:
        return self._job.root.includes(str(path)) and not self._job.root.passes_over(str(path))

    def _was_exported(self, path: Path) -> bool:
        progress = self._checkpoints.progress(str(path), self._matcher.destination)
        return bool(progress and progress.stream)

    def _export(self, capture: Source | Folder) -> Iterator[Chunk]:
        job, matcher = self._job, self._matcher
        source = capture if isinstance(capture, Source) else None
        self._stream = matcher.extended(source, job.version.inode) if source else None
        cursor = self._cursor_for(source) if source else None
        if not self._stream:
            self._progress = self._progress._replace(cursor=None)
        records = self._released(registry.read(capture, self._settings, self._diagnostics, cursor))
        yield from self._export_records(capture, records)
        if source and cursor and not any(map(_spoils_a_cursor, self._diagnostics)):
            conditions = [fingerprint(source), source.modified_ns, self._settings.format]
            self._progress = self._progress._replace(cursor=cursor.dump(conditions))

    def _cursor_for(self, source: Source) -> Cursor | None:
        """The stored one if the file has only grown since, and else one at its start."""
        if not source.can_resume():
            return None
        if (self._stream or not self._matcher.own) and (
            stored := Cursor.load(self._progress.cursor)
        ):
            cursor, (seen, modified_ns, format_name) = stored
            # At an unchanged size, a new time may mean new content that the fingerprint misses.
            grown = source.size > size_of(seen) or source.modified_ns == modified_ns
            if grown and format_name == self._settings.format and extends(source, seen):
                return cursor
        return Cursor()

    def _export_records(
        self, capture: Source | Folder, records: Iterator[Record]
    ) -> Iterator[Chunk]:
        job, matcher = self._job, self._matcher
        source = capture if isinstance(capture, Source) else None
        if (first := next(records, None)) is None:
            if not self._stream and matcher.was_rotated_away():
                self._progress = Progress(job.version)
            return
        stream = self._stream = (
            self._stream
            or matcher.rewritten(source, first, lambda: self._contents(capture))
            or self._new_stream()
        )
        seen = fingerprint(source) if source else None
        self._progress = self._progress._replace(stream=stream.name, fingerprint=seen)
        if stream is matcher.own or size_of(seen) >= size_of(stream.fingerprint):
            stream = stream._replace(fingerprint=seen)
        stream = stream._replace(title=stream.title or job.title)
        yield from self._chunks(stream, capture, chain([first], records))

    def _new_stream(self) -> Stream:
        path, own = self._job.path, self._matcher.own
        family = os.fsencode(family_of(path))
        stream = Stream(self._new_name, os.fsencode(path), family, own.name if own else None, None)
        return stream._replace(end_unix_ns=own.end_unix_ns) if own else stream

    def _contents(self, capture: Source | Folder) -> Contents:
        faults = Diagnostics("")
        records = registry.read(capture, self._settings, faults)
        keys = {key_of(record) for record in records if not (record.pending and record.error)}
        return Contents(keys, self._final and not faults.is_cut_short())

    def _released(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            due = record.pending in self._job.ripe or (self._final and not record.error)
            if not record.pending or due:
                yield record
                continue
            earlier = self._find(self._stream.name, key_of(record)) if self._stream else None
            if not (earlier and is_unchanged(earlier.digest, record_digest(record))):
                self._outcome.holds[record.pending] = UnfinishedRecord(record.line, record.error)

    def _not_exported(
        self, records: Iterable[Record], entries: dict[str, Exported]
    ) -> Iterator[Record]:
        assert self._stream
        name, previous, whole = self._stream.name, self._stream.previous, None
        for record in records:
            key, content = key_of(record), record_digest(record)
            earlier = self._find(name, key)
            if not earlier and record.clock and (earlier := self._find(previous, key)):
                entries[key] = earlier  # such as in a ring buffer that was saved again
            if not record.part:
                whole = earlier.root if earlier and is_unchanged(earlier.digest, content) else None
            if earlier and is_unchanged(earlier.digest, content):
                continue
            record.link = whole if record.part else None
            if not earlier and record.draft_key:
                earlier = self._find(name, f"{record.format}:{record.draft_key}")
            if earlier:
                record.revision, record.link = earlier.revision + 1, earlier.root
            self._fresh[key] = content, record.revision
            yield record

    def _find(self, stream: str | None, key: str) -> Exported | None:
        return (
            self._checkpoints.exported(stream, self._matcher.destination, key) if stream else None
        )

    def _chunks(
        self, stream: Stream, capture: Source | Folder, records: Iterator[Record]
    ) -> Iterator[Chunk]:
        job, outcome, settings = self._job, self._outcome, self._settings
        packer = Packer(job, outcome, self._checkpoints, stream, settings)
        records = self._not_exported(records, packer.entries)
        origin = Origin(
            os.fsdecode(stream.origin),
            as_text(Path(job.path).name),
            capture.modified_ns,
            stream.capture_id,
            stream.end_unix_ns,
        )
        for trace in run_stages(
            records, origin, settings, self._diagnostics, packer.used, packer.measure
        ):
            outcome.tally.add(trace)
            packer.add(trace, *self._fresh.pop(key_of(trace)))
            if packer.is_due:
                yield packer.chunk(self._progress)
        if self._fresh and not (outcome.tally.spans or stream.capture_id):
            self._diagnostics.nothing_read()
        yield packer.chunk(self._progress, final=True)
