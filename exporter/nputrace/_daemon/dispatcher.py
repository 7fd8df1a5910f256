"""Give due captures to workers, and commit their batches and checkpoints."""

from dataclasses import dataclass, field
from math import inf

from nputrace._daemon.health import Health
from nputrace._daemon.jobs import Chunk, Ended, Job, Outcome
from nputrace._daemon.log import CaptureLog
from nputrace._daemon.plan import Plan
from nputrace._daemon.pool import Pool
from nputrace._daemon.scanner import Scanner
from nputrace._daemon.scheduler import PendingCapture, Scheduler
from nputrace._model.diagnostics import Code, Diagnostic, Severity
from nputrace._state.checkpoints import Problem, Progress, UnfinishedRecord
from nputrace._state.database import State

_MAX_DEATHS = 3
#: A share that failed in the middle of a read may come back with the file unchanged.
_UNREADABLE_RETRY_S = 60.0


@dataclass(slots=True)
class _ActiveRead:
    capture: PendingCapture
    #: What its batches are queued under, by destination.
    titles: dict[str, str] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    #: A concurrent read used up the size budget of the application's trace, so this one is redone.
    overtaken: bool = False


@dataclass(slots=True)
class Dispatcher:
    plan: Plan
    state: State
    scheduler: Scheduler
    scanner: Scanner
    pool: Pool
    health: Health
    capture_log: CaptureLog
    #: How many reads have been stored to their end.
    completed: int = 0
    _readings: dict[int, _ActiveRead] = field(default_factory=dict)

    def start_due(self, now: float) -> None:
        while self.pool.has_room() and not self.scanner.scan_needed:
            if not (capture := self.scheduler.take_due(now)):
                return
            version = capture.found.version
            exists = self.scanner.look_at(capture.path, now)
            self.scheduler.schedule(capture)
            rewritten = capture.found.version != version and capture.due_at > now
            if exists and not (rewritten or self.scanner.scan_needed):
                self._start(capture, now)

    def _start(self, capture: PendingCapture, now: float) -> None:
        ripe = {
            token for token, hold in capture.holds.items() if now >= self.scheduler.release_at(hold)
        }
        job = Job(
            self.state.path,
            capture.root,
            capture.path,
            self.scanner.title(capture),
            capture.found.version,
            capture.found.folder,
            {destination.name: destination.encoding for destination in self.plan.destinations},
            self.scheduler.is_final(capture, now),
            ripe,
        )
        self.pool.start(job)
        self._readings[id(job)] = _ActiveRead(capture)
        capture.reading, capture.unread_since, capture.retry_at = True, None, inf

    def collect(self, now: float) -> bool:
        """Handle the workers' messages, and return whether there were any."""
        any_message = False
        for job, message in self.pool.poll():
            any_message, reading = True, self._readings[id(job)]
            if isinstance(message, Chunk):
                reading.overtaken = reading.overtaken or not self._store(reading, message, now)
            elif isinstance(message, Outcome):
                reading.outcomes.append(message)
            else:
                self._end(job, reading, message, now)
                del self._readings[id(job)]
        return any_message

    def abandon(self, now: float) -> None:
        """Cancel the active reads. What they have not stored is read again."""
        self.pool.close()
        for reading in self._readings.values():
            reading.capture.reading = False
            self.scheduler.reopen(reading.capture, now)
        self._readings.clear()

    def _store(self, reading: _ActiveRead, chunk: Chunk, now: float) -> bool:
        checkpoints, capture_id = self.state.checkpoints, chunk.stream.capture_id or ""
        with self.state.transaction():
            if chunk.claim and not checkpoints.grant(chunk.claim, now):
                return False
            for name, batches in chunk.batches.items():
                title = checkpoints.save_stream(chunk.stream, name, chunk.memos[name])
                checkpoints.save(reading.capture.path, name, chunk.progress)
                checkpoints.mark_exported(chunk.stream.name, name, chunk.entries)
                self.state.queue.add(name, title, capture_id, batches)
                if chunk.left_out:
                    self.state.queue.leave_out(name, chunk.left_out)
                reading.titles[name] = title
        for name, batches in chunk.batches.items():
            self.health.senders[name].added(reading.titles[name], capture_id, batches)
            self.health.senders[name].counts["left_out"] += chunk.left_out
        if chunk.runs and self.health.record:
            self.health.record(chunk.runs)
        return True

    def _end(self, job: Job, reading: _ActiveRead, ended: Ended, now: float) -> None:
        capture, outcomes = reading.capture, reading.outcomes
        if ended.trouble:
            raise ended.trouble
        capture.deaths += bool(ended.death)
        read_again = (capture.deaths < _MAX_DEATHS) if ended.death else reading.overtaken
        if read_again:
            capture.reading = False
            self.scheduler.reopen(capture, now)
            return
        if failure := (_died(job, ended.death) if ended.death else ended.failure):
            outcomes = [self._failed(job, capture, name, failure) for name in job.encodings]
        holds = {
            token: capture.holds.get(token) or hold._replace(since=capture.changed_at)
            for outcome in outcomes
            for token, hold in outcome.holds.items()
        }
        affected = {path for outcome in outcomes for path in outcome.affected}
        with self.state.transaction():
            for outcome in outcomes:
                for name in outcome.destinations:
                    self.state.checkpoints.save(capture.path, name, outcome.progress)
                if outcome.counts and outcome.tally.spans:
                    title = reading.titles[outcome.destinations[0]]
                    warnings = list(map(str, outcome.worth_telling()))
                    self.state.recent.add(title, outcome.tally, outcome.runs, warnings, now)
            self.state.checkpoints.save_holds(capture.path, holds)
            for path in affected:
                self.state.checkpoints.reopen(path)
        self.completed += 1
        for outcome in outcomes:
            self.capture_log.read(capture.path, job.title, reading.titles, outcome)
        for path in affected:
            self.scanner.reopen(path, now)
        self._reschedule(job, capture, outcomes, holds, now)

    def _reschedule(
        self,
        job: Job,
        capture: PendingCapture,
        outcomes: list[Outcome],
        holds: dict[str, UnfinishedRecord],
        now: float,
    ) -> None:
        capture.reading, capture.holds = False, holds
        capture.provisional = not all(outcome.settled for outcome in outcomes)
        faults = (fault for outcome in outcomes for fault in outcome.diagnostics)
        if any(fault.code is Code.UNREADABLE for fault in faults):
            capture.retry_at = now + _UNREADABLE_RETRY_S
        done = not (holds or capture.provisional or capture.retry_at < inf)
        if self.scheduler.pending.get(capture.path) is capture:
            self.scanner.was_read(capture.path, job.version, done)
            self.scheduler.schedule(capture)
        else:  # it vanished during the read, which the next scan must record
            self.scanner.was_read(capture.path, job.version, done=False)

    def _failed(
        self, job: Job, capture: PendingCapture, destination: str, failure: Diagnostic
    ) -> Outcome:
        progress = self.state.checkpoints.progress(capture.path, destination) or Progress(
            job.version
        )
        progress = progress._replace(
            version=job.version, finished=False, problem=Problem.of(failure)
        )
        return Outcome([destination], progress, [failure], settled=True)


def _died(job: Job, how: str) -> Diagnostic:
    cause = f"the process that read it ended {_MAX_DEATHS} times ({how})"
    remedy = "it may need more memory than there is; `nputrace retry` tries again"
    return Diagnostic(Code.INTERNAL, Severity.ERROR, job.title, None, cause, remedy)
