"""The daemon's main loop.

Each `step()` does what is due and returns how long it may sleep. The scanner lists the roots, and
gives the scheduler every capture that differs from its checkpoint. Once a capture has settled, the
dispatcher hands it to a worker process, which parses it and returns encoded batches. The batches
and the new checkpoint are committed in one transaction, so a crash can neither lose nor double
them. One sender per destination then drains that destination's queue. When a queue or the disk is
full, reading pauses and files wait where they are. Between steps the loop sleeps until a file
event, a worker's message, a response or a deadline. Only this thread writes to the database.
docs/development/daemon.md has the whole design.
"""

import logging
import socket
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from math import inf
from multiprocessing.connection import wait
from typing import NamedTuple

from nputrace._daemon import retry_requests
from nputrace._daemon.capture_log import CaptureLog
from nputrace._daemon.clock import Clock
from nputrace._daemon.dispatcher import Dispatcher, contained
from nputrace._daemon.health import Health
from nputrace._daemon.history import Historian
from nputrace._daemon.plan import WatchPlan
from nputrace._daemon.pool import Pool
from nputrace._daemon.scanner import Scanner
from nputrace._daemon.scheduler import PendingCapture, Scheduler
from nputrace._daemon.sender import Runner, Sender, in_background
from nputrace._daemon.suspects import Suspects
from nputrace._daemon.systemd import Notifier
from nputrace._export.directory import TraceDirectory
from nputrace._model.units import counted
from nputrace._state.database import SCRATCH, State, is_damage, is_storage_error
from nputrace._state.destinations import Receiver

#: The time between scans: after a file event, without one, and at the most for a large tree.
_HINT_GAP_S, _SCAN_GAP_S, _MAX_SCAN_GAP_S = 0.05, 5.0, 60.0
_REQUESTS_GAP_S, _PRUNE_GAP_S = 1.0, 3600.0
_PAUSE_S = 2.0
_DRAIN_S = 2.0

_log = logging.getLogger(__name__)


class _Setback(NamedTuple):
    """Records that a step raised, and when to try the next.

    The daemon reports itself as paused until one more read completes, or nothing is left to read.
    """

    retry_at: float
    completed_reads: int


class Daemon:
    def __init__(
        self,
        plan: WatchPlan,
        state: State,
        clock: Clock | None = None,
        run: Runner = in_background,
        pool: Pool | None = None,
    ) -> None:
        self._plan, self._state, self._run = plan, state, run
        self._clock = clock or Clock()
        self._pool = pool or Pool(plan.workers, plan.worker_memory_bytes, state.directory / SCRATCH)
        self._started_at = self._clock()
        self._waker, self._wakeups = socket.socketpair()  # safe to use in a signal handler
        self._waker.setblocking(False)
        self._stopping = self._hinted = False
        #: Which queue or disk is full, if one is.
        self._full: str | None = None
        self._written: set[str] = set()
        self._renew_events: Callable[[], bool] = lambda: True
        self._has_events = True
        self.health = Health()
        self._setback: _Setback | None = None
        for destination in plan.destinations:
            if isinstance(destination, TraceDirectory):
                destination.repair()
        self._begin()

    def _begin(self) -> None:
        """Register the destinations and roots in the database, and set up all that uses it."""
        plan, state = self._plan, self._state
        with state.transaction():
            receivers = {d.name: Receiver(str(d), d.credentials) for d in plan.destinations}
            roots = {(str(root.path), root.patterns) for root in plan.roots}
            names = state.destinations.configure(receivers, roots)
            state.checkpoints.note_readers(plan.readers_digest())
            interruptions = state.attempts.recover()
        for destination in plan.destinations:
            destination.name = names[destination.name]
        for address, spans in state.destinations.stranded():
            queued = counted(spans, "span")
            _log.warning("%s is not configured; its queue of %s waits until it is", address, queued)
        self._senders = {
            d.name: Sender(d, state, plan.max_queue_bytes, self._run, self._wake)
            for d in plan.destinations
        }
        self.health.senders = self._senders
        self._capture_log = CaptureLog(self._senders, self.health.reads)
        self._historian = Historian(state, plan.keep_history_s, plan.roots)
        self._scanned_at: float | None = None
        self._reload(interruptions)
        self._suspects.log()

    def _reload(self, interruptions: dict[str, int]) -> None:
        """Build the schedule afresh from the database. No read may be active."""
        plan, state = self._plan, self._state
        self._suspects = Suspects(interruptions, self._clock(), plan.workers)
        self._scheduler = Scheduler(plan)
        self._scanner = Scanner(plan, state, self._scheduler)
        parts = self._scheduler, self._scanner, self._pool, self.health, self._capture_log
        self._dispatcher = Dispatcher(plan, state, *parts, self._suspects)
        self._unlisted: dict[str, str] | None = None
        self._scan_cost_s = 0.0
        #: How many reads had completed when the history last made room on the disk.
        self._thinned_after: int | None = None
        self._requests_at = self._prune_at = self._looked_at = -inf

    def close(self) -> None:
        self._pool.close()
        self._waker.close()
        self._wakeups.close()

    def stop(self) -> None:
        self._stopping = True
        self._wake()

    def hint(self, path: str | None = None, only_written: bool = False) -> None:
        """Wake the loop after a file event. Other threads call this.

        A write to a known file needs only a look at that file. Anything else needs a scan.
        """
        if path and only_written and self._scanner.knows(path):
            if path not in self._written:
                self._written.add(path)
                self._wake()
        elif not (self._hinted or (path and all(root.ignores(path) for root in self._plan.roots))):
            self._hinted = True
            self._wake()

    def run(self) -> None:
        from nputrace._daemon.file_events import FileEvents

        with closing(FileEvents([root.path for root in self._plan.roots], self.hint)) as events:
            self._renew_events = events.renew
            systemd = Notifier()
            systemd.send("READY=1")
            while not self._stopping:
                wait_s = self.step()
                systemd.alive(self.health.why_not_ready() or "watching")
                self._wait(wait_s)
            systemd.send("STOPPING=1")
        self._finish()

    def run_once(self) -> bool:
        """Handle the files that are there now. Return whether all were read and delivered."""
        now = self._clock()
        self._poll_retry_requests(now)
        self._scan(now)
        deadline, pending = now + 2 * self._plan.patience_s, self._scheduler.pending
        if not all(self._scheduler.is_final(capture, now) for capture in pending.values()):
            _log.info("some files are new; waiting until they have settled (see --settle)")
        senders = self._senders.values()
        while not self._stopping:
            wait_s, pending = self.step(watching=False), self._scheduler.pending
            if self._scheduler.next_due_at() > self._clock():
                for capture in [c for c in pending.values() if c.is_resting]:
                    self._leave_for_later(capture, deadline)
            sending = any(s.queued_bytes and not s.policy.is_exhausted for s in senders)
            is_done = wait_s and not sending and (not pending or self.health.paused)
            if self._setback or is_done:
                break
            self._wait(wait_s)
        self._finish()
        with suppress(sqlite3.Error), contained("assessing the history"):
            self._historian.finish(self._clock(), self._scanner.has_new())
        undelivered = any(sender.queued_bytes or sender.counts["rejected"] for sender in senders)
        unread = self.health.reads["failed"] or self._scanner.errors or self._setback
        return not (undelivered or unread or pending)

    def _leave_for_later(self, capture: PendingCapture, deadline: float) -> None:
        """In `--once`, give up on the rest of a capture if waiting for it would take too long.

        That is a file which still grows after the deadline, an inference that lacks its end, or a
        read that is to be retried later.
        """
        if capture.changed_at > deadline:
            reason = "still being written; the rest"
        elif capture.provisional or not all(hold.reason for hold in capture.holds.values()):
            return
        else:
            reason = "an unfinished inference" if capture.holds else "reading it"
        _log.warning("%s: %s waits for a later run", self._scanner.title(capture), reason)
        self._scheduler.drop(capture)

    def step(self, watching: bool = True) -> float:
        """Do what is due, and return the seconds until more will be."""
        now, self.health.stepped_at = self._clock(), time.monotonic()
        if self._setback and now < self._setback.retry_at:
            return self._setback.retry_at - now
        try:
            if watching and (step_s := self._clock.pending_step_s()):
                self._follow_clock(now, step_s)
                return 0
            busy = self._work(now, watching)
        except Exception as error:
            if is_storage_error(error):
                self._state.space.release_reserve()
            self._dispatcher.abandon(now)
            if isinstance(error, sqlite3.Error) and is_damage(error):
                self._state.start_again(error)
                self._begin()
                return 0
            if is_storage_error(error):
                cause = getattr(error, "strerror", None) or error
                self._pause(f"the state cannot be written ({cause}); is its disk full?")
            else:  # what is in memory may be inconsistent, but the database is not
                self._pause(f"hit a bug in nputrace ({type(error).__name__}: {error})")
                self._reload(self._suspects.interruptions)
            self._setback = _Setback(now + _PAUSE_S, self._dispatcher.completed)
            return _PAUSE_S
        return 0 if busy else max(self._next_deadline(watching) - self._clock(), 0)

    def _follow_clock(self, now: float, step_s: float) -> None:
        """Move every stored time and deadline along with the system's clock, which was just set."""
        self._dispatcher.abandon(now)
        with self._state.transaction():
            self._state.shift_times(self._started_at, now, step_s)
        self._clock.shift(step_s)
        self._started_at += step_s
        self._setback = None
        for sender in self._senders.values():
            sender.shift_times(step_s)
        self._reload(self._suspects.interruptions)
        _log.info("the system clock was set by %+.0f s; stored dates follow it", step_s)

    def _work(self, now: float, watching: bool) -> bool:
        """Scan, read and send whatever is due. Return whether to step again at once."""
        senders, scheduler = self._senders.values(), self._scheduler
        if watching:
            self._poll_retry_requests(now)
            self._look_at_written(now)
        if self._scanner.scan_needed or (watching and now >= self._next_scan_at()):
            self._scan(now)
        for sender in senders:
            sender.collect(now)
        busy, lacks_room = self._take_in(now, watching)
        for sender in senders:
            sender.dispatch(now)
            if sender.to_read_again:
                self._dispatcher.abandon(now)  # a read under way would store its file as finished
            while sender.to_read_again:
                self._scanner.reopen(sender.to_read_again.pop(), now)
        busy |= self._make_room(lacks_room)
        with contained("logging a capture"):
            self._capture_log.announce()
        if watching and not (self._setback or lacks_room):
            with contained("assessing the history"):
                waiting, has_new = len(scheduler.pending), self._scanner.has_new()
                self._historian.step(now, self._is_reading(), waiting, has_new)
        self.health.waiting = len(scheduler.pending)
        if self._setback:
            has_advanced = self._dispatcher.completed > self._setback.completed_reads
            if has_advanced or not self._is_reading():
                self._setback = None
        if not self._setback:
            self._pause(self._full)
        return busy or self._scanner.scan_needed

    def _take_in(self, now: float, watching: bool) -> tuple[bool, bool]:
        """Store the workers' results, and start further reads.

        Return whether anything was stored, and whether the state's disk lacks room.
        """
        dispatcher, scheduler, senders = self._dispatcher, self._scheduler, self._senders.values()
        disk_bytes = self._state.space.room_bytes(now)
        # Batches of an ordinary size wait for room. Only a huge one fails its capture.
        can_make_room = (
            self._has_queue()
            or self._thinned_after != dispatcher.completed
            or dispatcher.next_bytes < self._state.space.spare_bytes / 2
        )
        lacks_room = disk_bytes <= 0 or (can_make_room and dispatcher.next_bytes > disk_bytes)
        full = (f"the queue for {one.destination} is full" for one in senders if one.is_full)
        self._full = next(full, "the state's disk is nearly full" if lacks_room else None)
        if self._full:
            return False, lacks_room
        busy = dispatcher.collect(now, disk_bytes, can_make_room)
        dispatcher.start_due(now, delay_suspects=watching)
        soon = scheduler.next_due_at() <= now + self._plan.settle_s
        self._pool.adjust(len(scheduler.pending) if soon else 0, now)
        return busy, False

    def _make_room(self, lacks_room: bool) -> bool:
        """Shrink the state if its disk is nearly full or the daemon is idle. Return whether it did.

        On a full disk, old op detail is dropped first. Then free pages are returned to the file
        system.
        """
        if lacks_room and self._thinned_after != self._dispatcher.completed:
            self._thinned_after = self._dispatcher.completed
            with contained("thinning the history"):
                self._historian.make_room()
            return True
        is_idle = not (self._is_reading() or self._has_queue())
        return (lacks_room or is_idle) and self._state.space.give_back(lacks_room)

    def _has_queue(self) -> bool:
        return any(sender.queued_bytes for sender in self._senders.values())

    def _is_reading(self) -> bool:
        return not all(capture.is_resting for capture in self._scheduler.pending.values())

    def _poll_retry_requests(self, now: float) -> None:
        if now >= self._requests_at:
            self._requests_at = now + _REQUESTS_GAP_S
            for path in retry_requests.apply_pending(self._state, self._senders.values()):
                self._suspects.clear(path)
                self._scanner.reopen(path, now)

    def _look_at_written(self, now: float) -> None:
        if self._written and now >= self._looked_at + _HINT_GAP_S:
            self._looked_at = now
            while self._written:
                self._scanner.look_at(self._written.pop(), now)

    def _next_deadline(self, watching: bool) -> float:
        deadlines = [sender.next_send_at() for sender in self._senders.values()]
        deadlines.append(self._clock() + _REQUESTS_GAP_S)
        if not self.health.paused and self._pool.has_room():
            deadlines.append(self._scheduler.next_due_at())
        if watching:
            deadlines.append(self._next_scan_at())
        if watching and self._written:
            deadlines.append(self._looked_at + _HINT_GAP_S)
        return min(deadlines)

    def _next_scan_at(self) -> float:
        # Large trees are scanned less often, so that scanning stays a small share of the time.
        if self._hinted:
            gap_s, share = _HINT_GAP_S, 0.2
        else:
            gap_s, share = _SCAN_GAP_S, 0.005 if self._has_events else 0.05
        gap_s = min(max(gap_s, self._scan_cost_s / share), _MAX_SCAN_GAP_S)
        return (self._scanned_at or 0.0) + gap_s

    def _scan(self, now: float) -> None:
        first, began = self._scanned_at is None, time.thread_time()
        self._hinted = False
        self._has_events = self._renew_events()
        unchanged = self._scanner.scan(now, time.time_ns() if first else None)
        self._scanned_at, self._scan_cost_s = self._clock(), time.thread_time() - began
        self.health.has_scanned = True
        if self._scanner.errors != self._unlisted:
            with self._state.transaction():
                self._state.note_unlisted(self._scanner.errors, now)
            self._unlisted = self._scanner.errors
        for path in self._suspects.interruptions.keys() - self._scheduler.pending.keys():
            self._state.attempts.end(path)
            self._suspects.clear(path)
        if first and unchanged:
            files = counted(unchanged, "file")
            _log.info("%s handled in an earlier run, and not read again", files)
        if now >= self._prune_at:
            self._prune_at = now + _PRUNE_GAP_S
            self._scanner.forget_what_is_gone(now)
            self._capture_log.keep_only(self._scanner.knows)

    def _pause(self, reason: str | None) -> None:
        if reason != self.health.paused:
            self.health.paused = reason
            self._state.note_pause(reason)
            if reason:
                _log.warning("paused: %s; files wait where they are", reason)
            else:
                _log.info("resumed: there is room again")

    def _wake(self) -> None:
        with suppress(OSError):
            self._waker.send(b"\0")

    def _wait(self, seconds: float) -> None:
        workers = [] if self._full or self._stopping else self._pool.connections()
        if self._wakeups in wait([self._wakeups, *workers], seconds):
            self._wakeups.recv(4096)

    def _finish(self) -> None:
        """Wait briefly for requests in flight, so that a restart does not repeat them."""
        self._dispatcher.abandon(self._clock())
        senders, deadline = self._senders.values(), time.monotonic() + _DRAIN_S
        with suppress(sqlite3.Error):
            while True:
                for sender in senders:
                    sender.collect(self._clock())
                left_s = deadline - time.monotonic()
                if left_s <= 0 or not any(sender.is_sending for sender in senders):
                    break
                self._wait(left_s)
        with contained("logging a capture"):
            self._capture_log.announce(everything=True)
        for sender in senders:
            if sender.queued_bytes:
                _log.warning("spans for %s stay queued for the next run", sender.destination)
