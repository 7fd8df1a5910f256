"""Read one open capture for destinations that share a checkpoint, and encode what is new in it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from nputrace._analysis.runs.collector import Collector
from nputrace._analysis.runs.stats import RunStats
from nputrace._config import as_text
from nputrace._daemon.jobs import Chunk, Job, Outcome
from nputrace._daemon.worker.fingerprints import (
    beginning_of,
    describe_directory,
    extends,
    fingerprint,
    is_same,
    size_of,
    sketch,
)
from nputrace._daemon.worker.history_update import history_update
from nputrace._daemon.worker.packing import MAX_STORED_NS, Packer
from nputrace._daemon.worker.revisions import Selection
from nputrace._daemon.worker.stream_matching import Contents, Match, StreamMatcher, key_of
from nputrace._formats import registry
from nputrace._formats.cursor import Cursor
from nputrace._input.folder import Folder
from nputrace._input.source import Source
from nputrace._model.diagnostics import Code, Diagnostics, Severity
from nputrace._model.records import Record
from nputrace._pipeline.captures import ReadableCapture
from nputrace._pipeline.stages import run_stages
from nputrace._state.checkpoints import UNRECOGNISED, Progress, Stream, UnfinishedRecord
from nputrace._state.upgrade.fingerprints import was_exported_file_by_file
from nputrace._timeline.traces import Origin, traces

#: After these, another read of the same bytes may get further.
_MAY_PASS = frozenset({Code.UNREADABLE, Code.INTERNAL, Code.LIMIT, Code.PLUGIN})
_COPY_UNDER_WAY = "it is only the beginning of what it was, as when a copy over it has stalled"


class CaptureRead:
    """Finds a capture's stream, and exports the records that the stream does not have yet."""

    def __init__(
        self,
        job: Job,
        matcher: StreamMatcher,
        capture: ReadableCapture,
        faults: Diagnostics,
        outcome: Outcome,
    ) -> None:
        """Prepare a read, which will add its results to `faults` and `outcome`."""
        #: The capture's stream after the read. It stays None if the capture has no records.
        self.stream: Stream | None = None
        self._job, self._matcher, self._diagnostics, self._outcome = job, matcher, faults, outcome
        self._content, self._settings = capture.content, capture.settings
        self._stored_cursor: bytes | None = None
        self._selection: Selection | None = None
        self._open_ended = False

    @cached_property
    def _fingerprint(self) -> str:
        capture = self._content
        return fingerprint(capture) if isinstance(capture, Source) else self._of_directory[0]

    @cached_property
    def _of_directory(self) -> tuple[str, bytes]:
        assert isinstance(self._content, Folder)
        return describe_directory(self._content)

    @property
    def _size(self) -> int:
        return size_of(self._fingerprint)

    def run(self, new_name: str, final: bool, was_exported: bool = False) -> Iterator[Chunk]:
        """Yield the encoded traces that are new. A new stream gets `new_name`.

        `final` is as in `Job`. With `was_exported`, the content is only recorded as read.
        """
        matcher, content = self._matcher, self._content
        if isinstance(content, Folder) and not (was_exported or matcher.own):
            was_exported = was_exported_file_by_file(
                content, matcher.checkpoints, matcher.destination, is_same
            )
        if was_exported:
            stream = self._new_stream(new_name)._replace(read_size=self._size)
            match: Match | None = Match(stream, extends=True)
        else:
            match = matcher.by_bytes(content, self._size if matcher.own else 0)
        contents = cache(lambda: self._contents(final))
        if not match and self._waits_as_a_copy(contents):
            return
        self._stored_cursor = self._usable_cursor(match)
        cursor = self._cursor()
        self._note(cursor=self._stored_cursor)
        self._selection = self._selection_for(match) if match else None
        records = self._released(self._records(self._diagnostics, cursor), final)
        if not match and (first := next(records, None)):
            match = matcher.by_records(content, first, contents)
            match = match or Match(self._new_stream(new_name), is_new=True)
            records = chain([first], records)
            self._selection = self._selection_for(match, rewritten=True)
        if match and self._selection:
            yield from self._export(match, self._selection, records)
        elif matcher.was_rotated_away():
            self._outcome.progress = Progress(self._job.version)
        errors = {fault.code for fault in self._diagnostics if fault.severity is Severity.ERROR}
        at_end = errors <= UNRECOGNISED  # any other error may have stopped the reader early
        if cursor and at_end and (not self._selection or self._selection.is_resolved):
            self._note(cursor=cursor.dump([self._fingerprint, self._settings.format]))

    def _whole_runs(self, faults: Diagnostics) -> list[RunStats]:
        """Read the whole capture again for the history, and return the figures of its runs.

        They include what earlier reads exported, but not the records that are held back.
        """
        assert self.stream
        collector = Collector(self.stream.title or "")
        records = self._records(faults, None)
        released = (record for record in records if self._token(record) not in self._outcome.holds)
        origin = self._origin(self.stream, not_before_ns=0)
        for trace in traces(released, origin, self._settings, faults):
            collector.add(trace)
        return collector.runs()

    def _note(self, **progress: Any) -> None:
        """Update the file's progress. A member of an archive has none of its own."""
        if not self._matcher.in_archive:
            self._outcome.progress = self._outcome.progress._replace(**progress)

    def _waits_as_a_copy(self, contents: Callable[[], Contents]) -> bool:
        """Return whether to skip a file that shrank, as it may be a stalled copy over itself.

        If it stays unchanged for the whole wait and ends cleanly, it is read as a new, shorter run.
        """
        source = self._content
        if isinstance(source, Folder) or not self._matcher.is_being_copied_over(source, contents):
            return False
        if (token := f"copy {source.size}") not in self._job.ripe and not self._matcher.in_archive:
            self._outcome.holds[token] = UnfinishedRecord(None, _COPY_UNDER_WAY)
            return True
        ends_a_line = source.stored(source.size - 1, source.size) in b"\r\n\0"
        return not (ends_a_line and contents().complete)

    def _usable_cursor(self, match: Match | None) -> bytes | None:
        """Return the saved position at which to resume parsing, if the file has only grown."""
        source, own, stored = self._content, self._matcher.own, self._outcome.progress.cursor
        if self._matcher.in_archive or isinstance(source, Folder):
            return None
        same_stream = (match.stream.name if match else None) == (own.name if own else None)
        if not (same_stream and (loaded := Cursor.load(stored))):
            return None
        seen, *_, format_name = loaded[1]
        if format_name != self._settings.format:
            return None
        is_checked = match and seen == match.stream.fingerprint and match.extends
        return stored if is_checked or extends(source, seen) else None

    def _cursor(self) -> Cursor | None:
        """Return a cursor for one pass, or None if this capture is always read from its start.

        Reading advances a cursor, so each pass needs a new one.
        """
        source = self._content
        if self._matcher.in_archive or isinstance(source, Folder) or not source.can_resume():
            return None
        loaded = Cursor.load(self._stored_cursor) if self._stored_cursor else None
        return loaded[0] if loaded else Cursor()

    def _records(
        self, faults: Diagnostics, cursor: Cursor | None, earlier: Source | Folder | None = None
    ) -> Iterator[Record]:
        """Make one pass over the capture, or over an `earlier` state of it."""
        # A file that is binary at both ends is searched only if it has given records before.
        thorough, content = self._matcher.own is not None, earlier or self._content
        return registry.read(content, self._settings, faults, cursor, thorough=thorough)

    def _contents(self, final: bool) -> Contents:
        faults = Diagnostics("")
        records = self._records(faults, None)
        pending = {key_of(one): one.pending for one in records if not (one.pending and one.error)}
        final_keys = {key for key, token in pending.items() if not token}
        return Contents(set(pending), final_keys, final and not faults.is_cut_short())

    def _selection_for(self, match: Match, rewritten: bool = False) -> Selection:
        """Create the `Selection` that decides which of the capture's records are new.

        If the capture has only grown, its earlier content is parsed again for comparison.
        """
        stream, capture = match.stream, self._content
        was_read = match.extends and stream.read_size > 0
        is_unchanged = was_read and stream.read_size == self._size and not rewritten
        with ExitStack() as stack:
            earlier: Source | Folder | None = None
            if was_read and not is_unchanged and isinstance(capture, Source):
                earlier = stack.enter_context(beginning_of(capture, stream.read_size))
            elif was_read and not (is_unchanged or stream.holding):  # else none was exported
                earlier = match.earlier if stream.read_size == size_of(stream.fingerprint) else None
            baseline = self._records(Diagnostics(""), self._cursor(), earlier) if earlier else None
            selection = Selection(self._matcher, match, self._settings, baseline, is_unchanged)
        if isinstance(capture, Folder) and not (earlier or is_unchanged or match.is_repeat):
            selection.expect_all_stored()
        return selection

    def _new_stream(self, name: str) -> Stream:
        matcher, own = self._matcher, self._matcher.own
        path, family = os.fsencode(matcher.path), os.fsencode(matcher.family)
        stream = Stream(name, path, family, own.name if own else None, None)
        if own:
            return stream._replace(end_unix_ns=own.end_unix_ns, modified_ns=own.modified_ns)
        return stream

    def _token(self, record: Record) -> str | None:
        """Return a token for a record that more input could change, or None if the record is final.

        The token changes whenever the record does, so the daemon can tell how long the record has
        waited. All records of a directory wait while one of its files is cut short.
        """
        if isinstance(self._content, Folder) and self._diagnostics.is_cut_short():
            return self._fingerprint
        return record.pending

    def _released(self, records: Iterable[Record], final: bool) -> Iterator[Record]:
        """Yield the records that are final or have waited long enough, and hold back the rest."""
        for record in records:
            record.pending = token = self._token(record)
            if token and not self._matcher.in_archive:
                self._open_ended = True
                reason = self._why_unfinished(record)
                if token not in self._job.ripe and (reason or not final):
                    if not self._selection or self._selection.needs_sending(record):
                        self._outcome.holds[token] = UnfinishedRecord(record.line, reason)
                    continue
            yield record

    def _why_unfinished(self, record: Record) -> str | None:
        is_file = isinstance(self._content, Source)
        if record.error or (record.draft_key and is_file):  # such a reader says it by `error`
            return record.error
        cut = self._diagnostics.cut_after(record.line if is_file else None)
        return cut.cause if cut else None

    def _origin(self, stream: Stream, not_before_ns: int) -> Origin:
        name, modified_ns = as_text(Path(self._matcher.path).name), self._content.modified_ns
        path = os.fsdecode(stream.origin)
        return Origin(path, name, modified_ns, stream.capture_id, not_before_ns)

    def _continued(self, match: Match) -> Stream:
        """Return the matched stream, updated with this content's fingerprint, sketch and date."""
        stream, own, capture = match.stream, self._matcher.own, self._content
        stream = stream._replace(title=stream.title or self._outcome.title or self._job.title)
        is_copy = not (own and own.name == stream.name)
        if match.is_repeat or (is_copy and self._size < size_of(stream.fingerprint)):
            return stream
        modified_ns = min(max(capture.modified_ns, 0), MAX_STORED_NS)
        if modified_ns < (stream.modified_ns or stream.end_unix_ns) and not self._settings.rebase:
            # The earlier file was dated in this one's future, so its traces are not in the way.
            # A start time from a sidecar still counts as used.
            used_start_ns = stream.capture_id and self._settings.start_unix_ns
            stream = stream._replace(end_unix_ns=used_start_ns + 1 if used_start_ns else 0)
        return stream._replace(
            fingerprint=self._fingerprint,
            sketch=sketch(capture) if isinstance(capture, Source) else self._of_directory[1],
            modified_ns=modified_ns,
            read_size=stream.read_size if match.extends else 0,
        )

    def _export(
        self, match: Match, selection: Selection, records: Iterator[Record]
    ) -> Iterator[Chunk]:
        outcome, settings = self._outcome, self._settings
        stream = self._continued(match)
        self._note(stream=stream.name, fingerprint=self._fingerprint)
        packer = Packer(self._job, outcome, self._matcher.checkpoints, stream, settings, selection)
        records = selection.select(
            records,
            lambda: set(map(key_of, self._records(Diagnostics(""), self._cursor()))),
            lambda: bool(outcome.holds),
            self._content.companions if isinstance(self._content, Source) else (),
        )
        origin = self._origin(stream, stream.end_unix_ns)
        for trace in run_stages(
            records, origin, settings, self._diagnostics, packer.used, packer.measure
        ):
            packer.add(trace)
            if packer.is_due:
                yield packer.chunk()
        if selection.outgoing and not (outcome.tally.spans or stream.capture_id):
            self._diagnostics.nothing_read()
        may_get_further = any(fault.code in _MAY_PASS for fault in self._diagnostics)
        is_longest = stream.fingerprint == self._fingerprint and not match.is_repeat
        if is_longest:
            ran_to_end = selection.is_resolved and not may_get_further
            # A touch may be read before the companion that came with it, which then reopens this.
            still_open = stream.open_ended and stream.read_size == self._size
            packer.stream = packer.stream._replace(
                read_size=self._size if ran_to_end else stream.read_size,
                holding=bool(outcome.holds) or (stream.holding and not ran_to_end),
                open_ended=self._open_ended or still_open,
            )
        self.stream = packer.stream
        yield packer.chunk(final=True)
        is_absorbed = any(fault.code is Code.COMPANION for fault in self._diagnostics)
        read_whole = self._whole_runs if is_longest and not is_absorbed else None
        outcome.history = history_update(packer, stream, bool(self._stored_cursor), read_whole)
