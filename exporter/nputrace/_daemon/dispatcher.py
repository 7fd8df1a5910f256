"""Give due captures to workers, and commit their batches and checkpoints.

Small captures go to a worker many at a time, and all messages that have arrived share one commit.
Each message is saved under a savepoint, so a value that cannot be stored fails only its capture.
Saving returns what must change in memory, which is applied only after the commit.
"""

import logging
import random
import signal
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from math import ceil, inf

from nputrace._daemon.capture_log import CaptureLog
from nputrace._daemon.health import Health
from nputrace._daemon.jobs import Chunk, Ended, Job, Message, Outcome, stored_bytes
from nputrace._daemon.plan import WatchPlan
from nputrace._daemon.pool import Pool
from nputrace._daemon.scanner import Scanner
from nputrace._daemon.scheduler import PendingCapture, Scheduler
from nputrace._daemon.suspects import Suspects
from nputrace._export.delivery import WITHDRAWAL
from nputrace._model.diagnostics import Code, Diagnostic, Severity, printable
from nputrace._state.checkpoints import Problem, Progress
from nputrace._state.database import State, is_storage_error

_MAX_DEATHS = 3
#: An operator sends these signals, so they say nothing about the capture that was being read.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
#: A share that failed in the middle of a read may come back with the file unchanged.
_UNREADABLE_RETRY_S = 60.0
#: Workers may have been killed for want of memory that something else was using.
_KILLED_RETRY_S = 3600.0
#: A read that hung is tried again after this many times as long as it hung.
_STALLED_RETRY = 4
#: Jobs that go to a worker together are small, since each waits for those before it.
_MAX_JOBS, _MAX_SHARED_BYTES = 32, 1 << 20
#: When such a worker makes no progress for this long, each of its jobs is read again alone.
_SHARED_TIMEOUT_S = 10.0

_Effect = Callable[[], None]

_log = logging.getLogger(__name__)


@contextmanager
def contained(what: str) -> Iterator[None]:
    """Catch and log a bug in a step that the daemon can do without, so that it carries on."""
    try:
        yield
    except Exception as error:
        if is_storage_error(error):
            raise
        cause = f"{type(error).__name__}: {error}"
        _log.error("%s failed (%s); this is a bug, please report it", what, cause)


@dataclass(slots=True)
class _ActiveRead:
    job: Job
    capture: PendingCapture
    #: Whether its worker was given other jobs too, so that a death cannot be blamed on it.
    shared: bool
    #: The title that its batches are queued under, by destination.
    titles: dict[str, str] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    #: Set if it must be redone: another read filled its application's trace, or reopened its file.
    overtaken: bool = False
    #: Why one of its messages could not be stored.
    failure: Diagnostic | None = None


@dataclass(slots=True)
class Dispatcher:
    plan: WatchPlan
    state: State
    scheduler: Scheduler
    scanner: Scanner
    pool: Pool
    health: Health
    capture_log: CaptureLog
    suspects: Suspects
    #: How many reads have been stored to their end.
    completed: int = 0
    _reads: dict[int, _ActiveRead] = field(default_factory=dict)
    #: Messages that have been received, and wait for room in the queues.
    _inbox: deque[tuple[Job, Message]] = field(default_factory=deque)

    def start_due(self, now: float, delay_suspects: bool) -> None:
        while self.pool.has_room() and (captures := self._take_group(now, delay_suspects)):
            jobs = [self._job(capture, now) for capture in captures]
            for job, capture in zip(jobs, captures, strict=True):
                shared = len(jobs) > 1
                job.timeout_s = _SHARED_TIMEOUT_S if shared else self.suspects.timeout_s(job.path)
                self._reads[id(job)] = _ActiveRead(job, capture, shared)
            with self.state.transaction():
                self.state.attempts.begin(job.path for job in jobs)
            self.pool.start(jobs)

    def _take_group(self, now: float, delay_suspects: bool) -> list[PendingCapture]:
        """Take the captures for one worker: several small ones, or one that is large or suspect."""
        group: list[PendingCapture] = []
        limit = min(ceil(len(self.scheduler.pending) / self.plan.workers), _MAX_JOBS)
        while len(group) < limit and (capture := self._take_due(now, delay_suspects)):
            alone = capture.path in self.suspects or capture.found.version.size > _MAX_SHARED_BYTES
            if alone and group:
                self.scheduler.schedule(capture)
                break
            capture.reading, capture.unread_since, capture.retry_at = True, None, inf
            group.append(capture)
            if alone:
                break
        return group

    def _take_due(self, now: float, delay_suspects: bool) -> PendingCapture | None:
        """Take the next capture that is due, has not changed again, and need not wait its turn."""
        while not self.scanner.scan_needed and (capture := self.scheduler.take_due(now)):
            if (path := capture.path) in self.suspects:
                turn_at = self.suspects.delayed_until(path) if delay_suspects else now
                if turn_at <= now:
                    senders = self.health.senders.values()
                    turn_at = self.suspects.yields_until(path, self.scheduler.pending, senders, now)
                if turn_at > now:
                    self.scheduler.set_due(capture, turn_at)
                    continue
            version = capture.found.version
            exists = self.scanner.look_at(path, now)
            self.scheduler.schedule(capture)
            rewritten = capture.found.version != version and capture.due_at > now
            if exists and not (rewritten or self.scanner.scan_needed):
                return capture
        return None

    def _job(self, capture: PendingCapture, now: float) -> Job:
        release_at = self.scheduler.release_at
        return Job(
            self.state.path,
            capture.root,
            capture.path,
            self.scanner.title(capture),
            capture.found.version,
            capture.found.folder,
            {destination.name: destination.encoding for destination in self.plan.destinations},
            self.scheduler.is_final(capture, now),
            {token for token, hold in capture.holds.items() if now >= release_at(hold)},
            measure=self.health.record is not None,
        )

    @property
    def next_bytes(self) -> int:
        """How many bytes the next message would add to the state."""
        return stored_bytes(self._inbox[0][1]) if self._inbox else 0

    def collect(self, now: float, disk_bytes: float, can_make_room: bool) -> bool:
        """Commit the workers' messages, and return whether there were any.

        Messages wait once a queue is full, or `disk_bytes` are used up. If even the first does not
        fit on the disk and nothing can free more room, its capture fails.
        """
        if not self._inbox:
            self._inbox += self.pool.poll()
        if not self._inbox:
            return False
        effects: list[tuple[str, _Effect]] = []
        trouble = None
        senders = self.health.senders.items()
        room = {name: sender.max_queue_bytes - sender.queued_bytes for name, sender in senders}
        with self.state.transaction():
            while self._inbox and min(room.values()) > 0:
                job, message = self._inbox[0]
                if (size := stored_bytes(message)) <= disk_bytes:
                    disk_bytes -= size
                elif effects or can_make_room:
                    break
                else:
                    self._reads[id(job)].failure = _no_room(job)
                self._inbox.popleft()
                if isinstance(message, Ended) and message.trouble:
                    trouble = message.trouble
                    break
                if effect := self._save(self._reads[id(job)], message, now):
                    effects.append((job.title, effect))
                if isinstance(message, Chunk):
                    room = {name: left - message.queued_bytes(name) for name, left in room.items()}
        for title, effect in effects:
            with contained(f"{title}: counting its spans"):
                effect()
        if trouble:
            raise trouble
        return True

    def abandon(self, now: float) -> None:
        """Cancel the active reads. What they have not stored is read again."""
        self.pool.close()
        self._inbox.clear()
        for read in list(self._reads.values()):
            self._read_again(read, now)
        with suppress(sqlite3.Error), self.state.transaction():
            self.state.attempts.cancel_all()

    def _save(self, read: _ActiveRead, message: Message, now: float) -> _Effect | None:
        """Store one message, and return what to change in memory after the commit.

        An outcome is only kept until its job has ended, and is then stored with the end.
        """
        if isinstance(message, Outcome):
            message.queued_as = dict(read.titles)
            read.outcomes.append(message)
            return None
        try:
            with self.state.savepoint():
                if isinstance(message, Ended):
                    return self._save_end(read, message, now)
                return self._save_chunk(read, message, now)
        except Exception as error:
            if is_storage_error(error):
                raise
            read.failure = Diagnostic.of(read.job.title, error)
        return self._save_end(read, Ended(), now) if isinstance(message, Ended) else None

    def _save_chunk(self, read: _ActiveRead, chunk: Chunk, now: float) -> _Effect | None:
        checkpoints, capture_id = self.state.checkpoints, chunk.stream.capture_id or ""
        if read.failure or read.overtaken:
            return None
        if not checkpoints.grant(chunk.claims, now):
            read.overtaken = True
            return None
        number = random.getrandbits(63)  # it ties the chunk's batches to its records
        for name, batches in chunk.batches.items():
            title = checkpoints.save_stream(chunk.stream, name, chunk.memos[name])
            checkpoints.save(read.capture.path, name, chunk.progress)
            checkpoints.mark_exported(chunk.stream.name, name, chunk.entries, number)
            self.state.queue.add(name, title, capture_id, batches, number)
            if chunk.left_out:
                self.state.queue.leave_out(name, chunk.left_out)
            read.titles[name] = title
        withdrawn = [each for stream in chunk.absorbed for each in self._absorb(stream, chunk)]
        if chunk.entries:
            self.state.history.mark_incomplete(chunk.stream.name)
        if chunk.entries and read.job.path in self.suspects:
            self.state.attempts.note_progress(read.job.path)
        return partial(self._after_chunk, read, chunk, withdrawn)

    def _absorb(self, stream_name: str, chunk: Chunk) -> Iterator[_Effect]:
        """Withdraw the traces of a file that is now read as a part of this chunk's capture.

        A trace directory is told to delete that file's trace. An OTLP receiver needs no message,
        since the new trace links to those that it replaces. Yield the functions to call after the
        commit.
        """
        self.state.history.remove(stream_name)
        for name in chunk.batches:
            self.state.checkpoints.mark_all_replaced(stream_name, name)
            sender = self.health.senders[name]
            stream = self.state.checkpoints.stream(stream_name, name)
            if stream and stream.title and stream.capture_id and sender.destination.ordered:
                self.state.queue.add(name, stream.title, stream.capture_id, [WITHDRAWAL], None)
                yield partial(sender.added, stream.title, stream.capture_id, [WITHDRAWAL])

    def _after_chunk(self, read: _ActiveRead, chunk: Chunk, withdrawn: list[_Effect]) -> None:
        for count_as_queued in withdrawn:
            count_as_queued()
        if chunk.entries:
            read.capture.deaths = 0
        for name, batches in chunk.batches.items():
            sender = self.health.senders[name]
            sender.added(read.titles[name], chunk.stream.capture_id or "", batches)
            sender.counts["left_out"] += chunk.left_out
        if chunk.runs and self.health.record:
            self.health.record(chunk.runs)

    def _save_end(self, read: _ActiveRead, ended: Ended, now: float) -> _Effect:
        job, capture, outcomes = read.job, read.capture, read.outcomes
        was_killed = ended.exit_status is not None or ended.stalled_s is not None
        failure = self._end_attempt(read, ended)
        if not failure and (read.overtaken or was_killed):
            return partial(self._read_again, read, now)
        if failure:
            outcomes[:] = [self._failed(read, name, failure) for name in job.encodings]
        holds = {
            token: capture.holds.get(token) or hold._replace(since=capture.changed_at)
            for outcome in outcomes
            for token, hold in outcome.holds.items()
        }
        for outcome in outcomes:
            for name in outcome.destinations:
                self.state.checkpoints.save(capture.path, name, outcome.progress)
            if outcome.history:
                self.state.history.store(job.path, outcome.history, outcome.worth_telling(), now)
            if outcome.counts and outcome.tally.board:
                self.state.boards.heard_from(outcome.tally.board, now)
        self.state.checkpoints.save_holds(capture.path, holds)
        if outcomes:
            members = outcomes[-1].failed_members.items()
            problems = {printable(name): Problem.of(fault) for name, fault in members}
            self.state.checkpoints.save_failed_members(capture.path, problems)
        affected = {path for outcome in outcomes for path in outcome.affected}
        if self.scanner.last_affected.get(job.path) == (job.version, affected):
            affected = set()  # two files that bear on each other would be read in turns for ever
        for path in affected:
            self.state.checkpoints.reopen(path)
            for other in self._reads.values():
                # A read of that file that is under way would store it as finished.
                other.overtaken |= other is not read and other.job.path == path

        def after_commit() -> None:
            del self._reads[id(job)]
            self.completed += 1
            if ended.stalled_s is not None:  # a file that always hangs must not keep a worker busy
                capture.retry_at = now + min(_STALLED_RETRY * ended.stalled_s, _KILLED_RETRY_S)
            elif was_killed:
                capture.retry_at = now + _KILLED_RETRY_S
            else:
                self.suspects.clear(job.path)
            for path in affected:
                self.scanner.reopen(path, now)
                self.scanner.last_affected[job.path] = job.version, affected
            capture.reading, capture.holds = False, holds
            self._reschedule(read, now)
            for outcome in outcomes:
                self.capture_log.read(capture.path, outcome.title or job.title, outcome)

        return after_commit

    def _end_attempt(self, read: _ActiveRead, ended: Ended) -> Diagnostic | None:
        """Record how a read ended, and return the failure that it amounts to, if any."""
        job, attempts, failure = read.job, self.state.attempts, read.failure or ended.failure
        if ended.stalled_s is not None:
            self.suspects.note_timeout(job.path)
            attempts.time_out(job.path)
            return None if read.shared else _stalled(job, ended.stalled_s)
        if (status := ended.exit_status) is not None:
            self.suspects.add(job.path)
            read.capture.deaths += not (read.shared or -status in _STOP_SIGNALS)
            failure = _killed_workers(job, status) if read.capture.deaths >= _MAX_DEATHS else None
        if failure or status is None or -status in _STOP_SIGNALS:
            attempts.end(job.path)
        else:  # a supervisor may stop the daemon because its worker ran out of memory
            attempts.interrupt(job.path)
        return failure

    def _read_again(self, read: _ActiveRead, now: float) -> None:
        del self._reads[id(read.job)]
        read.capture.reading = False
        self.scheduler.reopen(read.capture, now)

    def _reschedule(self, read: _ActiveRead, now: float) -> None:
        """Decide whether and when a capture that has just been read needs another read."""
        capture = read.capture
        capture.provisional = not all(outcome.settled for outcome in read.outcomes)
        faults = (fault for outcome in read.outcomes for fault in outcome.worth_telling())
        if capture.retry_at == inf and any(fault.code is Code.UNREADABLE for fault in faults):
            capture.retry_at = now + _UNREADABLE_RETRY_S
        done = not (capture.holds or capture.provisional or capture.retry_at < inf)
        # If it vanished during the read, the next scan must record that.
        is_there = self.scheduler.pending.get(capture.path) is capture
        self.scanner.was_read(capture.path, read.job.version, done and is_there)
        if is_there:
            self.scheduler.schedule(capture)

    def _failed(self, read: _ActiveRead, destination: str, failure: Diagnostic) -> Outcome:
        path, version = read.capture.path, read.job.version
        before = self.state.checkpoints.progress(path, destination) or Progress(version)
        progress = before._replace(version=version, finished=False, problem=Problem.of(failure))
        return Outcome([destination], progress, [failure], settled=True)


def _no_room(job: Job) -> Diagnostic:
    cause, remedy = "its spans do not fit on the state's disk", "make room there"
    return Diagnostic(Code.UNREADABLE, Severity.ERROR, job.title, None, cause, remedy)


def _stalled(job: Job, stalled_s: float) -> Diagnostic:
    cause = f"reading it made no progress for {stalled_s:.0f} s, and was stopped"
    remedy = "check its disk or share, and any plug-in; it is tried again, with more time"
    return Diagnostic(Code.UNREADABLE, Severity.ERROR, job.title, None, cause, remedy)


def _killed_workers(job: Job, status: int) -> Diagnostic:
    how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"status {status}"
    cause = f"the process that read it ended {_MAX_DEATHS} times ({how})"
    remedy = "it may need more memory than there is; it is tried hourly, and by `nputrace retry`"
    return Diagnostic(Code.INTERNAL, Severity.ERROR, job.title, None, cause, remedy)
