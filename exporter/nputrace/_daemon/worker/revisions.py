"""Decide which records of a read are exported, and which earlier traces each of them replaces.

Only new input may send anything. So where a capture has only grown, the bytes that were read before
are read again, with today's reader, as a *baseline*. A record that the baseline has too is not new,
whatever an older reader made of it. One that only the baseline has was false, and is *withdrawn*: a
revision replaces it. Where the earlier bytes are gone, stored digests decide.

A file that was exported by itself, and is later read as a part of this capture, is *absorbed*: one
revision replaces all its traces.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path

from nputrace._config import Settings
from nputrace._daemon.worker.stream_matching import Match, StreamMatcher, key_of
from nputrace._model import attributes as attr
from nputrace._model.identity import VERSION, comparable, digest, record_digest
from nputrace._model.records import Link, Record, Timing
from nputrace._state.checkpoints import LOST, REPLACED, RETIRED, Exported
from nputrace._version import __version__

#: Stored as the root of a record that an older reader exported under another key.
_UNKNOWN_ROOT = Link(b"", b"")


@dataclass(slots=True)
class Outgoing:
    """A record that is about to be exported: its digest, and the traces that it replaces."""

    digest: str
    kind: str
    #: The exported records that it replaces, by key.
    replaces: dict[str, Exported]
    #: The exported records of other streams that it replaces, by the stream's name.
    absorbs: dict[str, list[Exported]] = field(default_factory=dict)

    @property
    def predecessors(self) -> list[Exported]:
        return [*self.replaces.values(), *chain.from_iterable(self.absorbs.values())]

    @property
    def revision(self) -> int:
        return max((earlier.revision + 1 for earlier in self.predecessors), default=0)

    @property
    def is_counted(self) -> bool:
        """Whether the metrics counted this record in an earlier revision, and must not again."""
        standing = (earlier for earlier in self.replaces.values() if earlier.digest != REPLACED)
        return any(earlier.kind in (self.kind, None) for earlier in standing)


def _known(stored: Exported | None) -> Exported | None:
    """Return a stored record only if its trace's ids are known, so that it can be linked to."""
    return stored if stored and stored.root != _UNKNOWN_ROOT else None


def _kind(record: Record) -> str:
    """Return what the metrics count a record as: its tier, and any marks such as `failed`."""
    op, attributes = record.root.op, record.root.attributes or {}
    marks = {
        "failed": record.error,
        "averaged": op.timing is Timing.AVERAGED,
        "synthetic": attr.INFERENCE_SYNTHETIC in {**dict(op.attributes), **attributes},
    }
    return " ".join(["part" if record.part else op.tier, *filter(marks.get, marks)])


@cache
def _reader(*settings: object) -> str:
    return digest(__version__, *settings)[:6]


class Selection:
    """Chooses the records of one read to export, and numbers the revisions among them.

    It must see every record: through `needs_sending` if it is held back, or else through `select`.
    """

    def __init__(
        self,
        matcher: StreamMatcher,
        match: Match,
        settings: Settings,
        baseline: Iterable[Record] | None,
        is_unchanged: bool,
    ) -> None:
        """Read the baseline, which is the records of the bytes that were read before.

        With `is_unchanged` there are no new bytes, so the capture is its own baseline and none is
        given.
        """
        #: The records that `select` has given, until they are encoded.
        self.outgoing: dict[str, Outgoing] = {}
        #: Entries to store for records that are not exported now.
        self.entries: dict[str, Exported] = {}
        self._matcher, self._match = matcher, match
        self._reader = _reader(
            settings.format, settings.clock_mhz, settings.host_calls, settings.split_on
        )
        self._no_digest = f"{VERSION}.{self._reader}:"
        self._is_unchanged, self._has_baseline = is_unchanged, baseline is not None
        #: The digests of the baseline, but for records that were held back.
        self._before: dict[str, str] = {}
        #: Exported records that this read has not come to yet, and withdraws if it never does.
        self._expected: dict[str, Exported] = {}
        #: The keys of the expected records that the capture is known to lack, by tier.
        self._withdrawn: dict[str, deque[str]] | None = None
        for record in baseline or ():
            key = key_of(record)
            if not self._was_held(record):
                self._before[key] = record_digest(record, self._reader)
            elif record.error:
                self._before[key] = ""  # it is unfinished, so whatever ends it is new
            self._expect(key)

    def expect_all_stored(self) -> None:
        """Treat every exported record as withdrawn unless this read finds it again.

        This is for a directory whose files have changed, since its earlier content cannot be read
        again.
        """
        for key in sorted(self._matcher.keys_of(self._match.stream)):
            self._expect(key)

    def _expect(self, key: str) -> None:
        stored = _known(self._stored(key))
        if stored and stored.digest not in (REPLACED, RETIRED):
            self._expected[key] = stored

    @property
    def is_resolved(self) -> bool:
        """Whether every exported record that the capture now lacks has been dealt with."""
        return not self._expected

    def needs_sending(self, record: Record) -> bool:
        """Return whether a record that is held back would otherwise be exported."""
        outgoing, key = self._examine(record), key_of(record)
        if outgoing and (stored := outgoing.replaces.get(key)) and stored.digest != REPLACED:
            # The next baseline will have the change, so note that the stored one is outdated.
            self.entries[key] = stored._replace(digest=self._no_digest)
        return outgoing is not None

    def select(
        self,
        records: Iterable[Record],
        all_keys: Callable[[], set[str]],
        holds: Callable[[], bool],
        companions: Iterable[Path],
    ) -> Iterator[Record]:
        """Yield the records to export, each with its revision and its link set.

        `all_keys` reads the capture again, so it is called only when needed. `holds` says whether
        any record was held back. `companions` is used only once the reader has ended.
        """
        latest = None  # it is kept back, to replace whatever no other record does
        unchanged = None  # the latest record that is not a part, if it was not exported
        for record in records:
            outgoing = self._examine(record, resend=record.part > 0 and not unchanged)
            if not record.part:
                unchanged = None if outgoing else record
            if not outgoing:
                continue
            if record.part and unchanged and (whole := self._trace_of(unchanged)):
                record.link = whole.root
            if not outgoing.replaces:
                outgoing.replaces = self._predecessor(record, outgoing, all_keys)
            if latest:
                yield self._numbered(latest)
            latest, self.outgoing[key_of(record)] = record, outgoing
        self._keep_what_is_not_false()
        # Only a trace can say that another was false. So if none is new, one is exported again.
        needs_one = self._expected and not latest and not holds()
        if needs_one and unchanged and (stored := self._trace_of(unchanged)):
            latest, self.outgoing[key_of(unchanged)] = unchanged, self._outgoing(unchanged, stored)
        if latest:
            self.outgoing[key_of(latest)].replaces |= self._expected
            self.outgoing[key_of(latest)].absorbs = dict(self._exported_alone(companions))
            self._expected = {}
            yield self._numbered(latest)

    def _exported_alone(self, paths: Iterable[Path]) -> Iterator[tuple[str, list[Exported]]]:
        """Yield the stream and the records of each of these files that was exported by itself."""
        checkpoints, destination = self._matcher.checkpoints, self._matcher.destination
        for path in paths:
            if (progress := checkpoints.progress(str(path), destination)) and progress.stream:
                keys = sorted(checkpoints.keys(progress.stream, destination))
                stored = (self._matcher.exported(progress.stream, key) for key in keys)
                if sent := list(filter(None, map(_known, stored))):
                    yield progress.stream, sent

    def _examine(self, record: Record, resend: bool = False) -> Outgoing | None:
        """Return what to store if a record must be exported, or None if it need not be.

        `resend` forces the export, which the parts of a revised inference need.
        """
        key, stream = key_of(record), self._match.stream
        self._expected.pop(key, None)
        if self._match.is_repeat or (self._is_unchanged and not record.pending):
            return None
        stored = self._stored(key)
        if not stored and record.clock and (stored := self._matcher.exported(stream.previous, key)):
            self.entries[key] = stored  # such as in a ring buffer that was saved again
        outgoing = self._outgoing(record, stored)
        if resend or (stored and stored.digest in (REPLACED, LOST)):
            return outgoing
        was_read = self._is_unchanged and not self._was_held(record)
        if was_read or outgoing.digest == self._before.get(key):
            if record.pending and not stored:  # so that it is never taken for one that was held
                self.entries[key] = Exported(outgoing.digest, 0, _UNKNOWN_ROOT)
            return None
        if not stored:
            return outgoing
        can_tell = key in self._before or comparable(stored.digest, outgoing.digest)
        return outgoing if can_tell and stored.digest != outgoing.digest else None

    def _outgoing(self, record: Record, stored: Exported | None) -> Outgoing:
        replaces = {key_of(record): known} if (known := _known(stored)) else {}
        return Outgoing(record_digest(record, self._reader), _kind(record), replaces)

    def _trace_of(self, record: Record) -> Exported | None:
        key = key_of(record)
        return _known(self.entries.get(key) or self._stored(key))

    def _was_held(self, record: Record) -> bool:
        return bool(record.pending and self._match.stream.holding)

    def _predecessor(
        self, record: Record, outgoing: Outgoing, all_keys: Callable[[], set[str]]
    ) -> dict[str, Exported]:
        """Return the exported trace that a record with a new key replaces, if there is one.

        That is a withdrawn record of the same tier, or else an unfinished draft of this record.
        """
        if self._expected and self._withdrawn is None:
            present, self._withdrawn = all_keys(), defaultdict(deque)
            for key, stored in self._expected.items():
                if key not in present and self._is_false(stored):
                    self._withdrawn[(stored.kind or "inference").split()[0]].append(key)
        if self._withdrawn and (keys := self._withdrawn[outgoing.kind.split()[0]]):
            return {keys[0]: self._expected.pop(keys.popleft())}
        if record.draft_key and not self._has_baseline:
            draft = self._stored(key := f"{record.format}:{record.draft_key}")
            return {key: draft} if draft and draft.digest != REPLACED else {}
        return {}

    def _is_false(self, missing: Exported) -> bool:
        """Decide whether an exported record that the capture now lacks must be withdrawn.

        It must if the capture has only grown, and this same reader gave the record before. A record
        whose file was removed, or that only an older reader gave, stays as it was exported.
        """
        same_reader = comparable(missing.digest, self._no_digest)
        return self._match.extends and (self._has_baseline or same_reader)

    def _keep_what_is_not_false(self) -> None:
        for key in [key for key, stored in self._expected.items() if not self._is_false(stored)]:
            self.entries[key] = self._expected.pop(key)._replace(digest=RETIRED)

    def _numbered(self, record: Record) -> Record:
        outgoing = self.outgoing[key_of(record)]
        if predecessors := outgoing.predecessors:
            record.revision, record.link = outgoing.revision, predecessors[0].root
        return record

    def _stored(self, key: str) -> Exported | None:
        return None if self._match.is_new else self._matcher.exported(self._match.stream.name, key)
