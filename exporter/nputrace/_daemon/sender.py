"""Send one destination's queued batches, with retry and backoff as `DeliveryPolicy` decides.

A batch leaves the queue only when the destination has answered. Requests run on threads of their
own, so a dead destination holds up nothing else; only the main thread uses the database.
"""

import logging
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import inf

from nputrace._export.delivery import BATCH_BYTES, Answer, Batch, Destination, Verdict
from nputrace._export.pace import Pace
from nputrace._export.retry_policy import Action, DeliveryPolicy
from nputrace._model.compression import plain
from nputrace._model.units import counted
from nputrace._state.database import State
from nputrace._state.queue import DAMAGED, Queued

#: Runs a function, now or in the background.
Runner = Callable[[Callable[[], None]], None]

_MAX_IN_FLIGHT = 8
#: Small batches share a request of up to this, uncompressed. gRPC receivers refuse 4 MiB.
_JOIN_BYTES = 2 * BATCH_BYTES
#: After a small request, batches wait this long for others to share the next.
_LINGER_S = 0.05

_log = logging.getLogger(__name__)


def in_background(function: Callable[[], None]) -> None:
    # A daemon thread, so that a request that hangs cannot delay the exit.
    threading.Thread(target=function, daemon=True).start()


@dataclass(slots=True, eq=False)
class _Request:
    rows: list[Queued]
    #: Set if another request failed while this one was in flight.
    stale: bool = False
    answer: Answer | None = None


class Sender:
    """Drains the queue of one destination, and counts what became of its spans."""

    def __init__(
        self,
        destination: Destination,
        state: State,
        max_queue_bytes: int,
        run: Runner,
        wake: Callable[[], None],
    ) -> None:
        self.destination, self.queued_bytes = destination, 0
        #: Counts since the start: of spans accepted, rejected and left out, and of errors.
        self.counts: Counter[str] = Counter()
        self.policy, self._retry_at = DeliveryPolicy(), -inf
        #: By title and capture id: the spans still queued, and those that were rejected in part.
        self.waiting: Counter[tuple[str, str]] = Counter()
        self.refused: set[tuple[str, str]] = set()
        #: Files to read again, since a batch of theirs was damaged. The loop takes them.
        self.to_read_again: list[str] = []
        self._pace = Pace(destination.max_traces_per_s)
        self._state, self._queue, self.max_queue_bytes = state, state.queue, max_queue_bytes
        self._run, self._wake = run, wake
        self._requests: list[_Request] = []
        self._healthy = False
        self._join_bytes = 0 if destination.ordered else _JOIN_BYTES
        self._sent_at, self._last_was_small = -inf, False
        #: Ids of batches that may have caused a failure, each to be sent in a request of its own.
        self._unbatched: set[int] = set()
        #: Ids of captures that got a server error, and wait until the others have been tried.
        self._failing: set[str] = set()
        self._count_queue()

    @property
    def is_sending(self) -> bool:
        return bool(self._requests)

    @property
    def is_full(self) -> bool:
        return self.queued_bytes >= self.max_queue_bytes

    def requeue_set_aside(self) -> int:
        with self._state.transaction():
            spans = self._queue.requeue_set_aside(self.destination.name)
        self._count_queue()
        self._retry_at = -inf
        return spans

    def _count_queue(self) -> None:
        rows = self._queue.waiting(self.destination.name)
        self.waiting = Counter({(title, capture): spans for title, capture, spans, _ in rows})
        self.queued_bytes = sum(row[3] for row in rows)

    def added(self, title: str, capture_id: str, batches: list[Batch]) -> None:
        for batch in batches:
            self.waiting[title, capture_id] += batch.spans
            self.queued_bytes += len(batch.body)

    def shift_times(self, step_s: float) -> None:
        self._retry_at, self._sent_at = self._retry_at + step_s, self._sent_at + step_s
        self._pace.shift_times(step_s)

    def collect(self, now: float) -> None:
        for request in list(self._requests):
            if request.answer:
                self._settle(request, request.answer, now)  # if this fails, it is tried again
                self._requests.remove(request)
                whole = request.answer.verdict is Verdict.ACCEPTED
                self.counts["errors"] += not whole or bool(request.answer.rejected_spans)

    def next_send_at(self) -> float:
        limit = _MAX_IN_FLIGHT if self._healthy and not self.destination.ordered else 1
        sending = sum(len(row.batch.body) for request in self._requests for row in request.rows)
        if len(self._requests) >= limit or self.queued_bytes <= sending:
            return inf
        lingers = not self._unbatched and self._last_was_small
        return max(self._retry_at, self._sent_at + _LINGER_S if lingers else -inf)

    def dispatch(self, now: float) -> None:
        while now >= self.next_send_at():
            taken = {row.id for request in self._requests for row in request.rows}
            name, room = self.destination.name, self._join_bytes
            rows = self._queue.oldest(name, taken, self._unbatched, room, self._failing)
            if rows and rows[0].is_damaged:
                self._set_aside_damaged(rows[0], now)
            elif rows:
                self._start(rows, now)
            elif self._failing:
                self._failing.clear()
            else:
                self._count_queue()
                return

    def _start(self, rows: list[Queued], now: float) -> None:
        """Send as many of these batches as the pace allows, or else wait until it allows one."""
        batches = [row.batch for row in rows]
        if len(rows) > 1:  # they are joined, and some receivers read only one gzip member
            batches = [Batch(plain(body), spans) for body, spans in batches]
        totals = list(accumulate(map(self.destination.traces_in, batches)))
        if totals[0] > self._pace.burst and self._halve(rows[0]):
            return
        if (ready_at := self._pace.ready_at(totals[0])) > now:
            self._retry_at = ready_at
            return
        rows = rows[: bisect_right(totals, self._pace.room(now)) or 1]
        self._pace.note_sent(totals[len(rows) - 1], now)
        request = _Request(rows)
        self._requests.append(request)
        self._run(partial(self._send, request, _join(batches[: len(rows)])))
        self._sent_at, self._last_was_small = now, _plain_bytes(rows) < self._join_bytes // 4

    def _set_aside_damaged(self, row: Queued, now: float) -> None:
        name, state = self.destination.name, self._state
        with state.transaction():
            self._queue.set_aside(name, row, DAMAGED, self.max_queue_bytes)
            self._queue.note_error(name, f"a batch of {row.title} was not sent: {DAMAGED}", now)
            paths = state.checkpoints.mark_lost(name, row.capture_id, row.chunk)
            # A trace file's later events depend on its earlier ones, so it is written anew.
            if self.destination.ordered:
                for path in paths:
                    state.history.expect_again(path)
                    state.checkpoints.forget_for(path, name)
        outcome = "its capture is read again" if paths else "its capture is no longer there"
        spans = counted(row.batch.spans, "span")
        _log.error("%s: a batch of %s was set aside: %s; %s", row.title, spans, DAMAGED, outcome)
        self.to_read_again += paths
        self.counts["rejected"] += row.batch.spans
        self._dequeued([row], refused=True)

    def _send(self, request: _Request, batch: Batch) -> None:
        """Send one request, on its own thread, and wake the loop with the answer."""
        first = request.rows[0]
        try:
            request.answer = self.destination.send(batch, first.title, first.capture_id)
        except Exception as error:
            cause = f"hit a bug in nputrace ({type(error).__name__})"
            request.answer = Answer(Verdict.BLOCKED, cause)
        self._wake()

    def _settle(self, request: _Request, answer: Answer, now: float) -> None:
        """Act on a request's answer: dequeue its batches, back off, split them or set one aside."""
        rows, failures = request.rows, self.policy.failures
        if answer.verdict is Verdict.REFUSED and not self._can_set_aside(rows):
            answer = answer._replace(verdict=Verdict.SERVER_ERROR)  # it may be refusing everything
        is_news = not request.stale and answer.message != self.policy.last_answer.message
        action = self.policy.decide([row.batch for row in rows], answer, request.stale)
        self._healthy = not self.policy.failures
        if action is Action.WAIT:
            self._back_off(answer, is_news, now)
            if answer.verdict is Verdict.SERVER_ERROR:
                self._isolate(rows)
        elif action is Action.DONE:
            self._accept(rows, answer, is_news, now)
            if failures and self._healthy:
                _log.info("%s is accepting spans again", self.destination)
        elif action is Action.SPLIT and len(rows) > 1:
            self._unbatched.update(row.id for row in rows)
        elif action is Action.REJECT or not self._halve(rows[0]):
            self._set_aside(rows[0], answer, now)
        if answer.verdict is Verdict.TOO_LARGE:
            self._join_bytes = min(self._join_bytes, _plain_bytes(rows) // 2)

    def _back_off(self, answer: Answer, is_news: bool, now: float) -> None:
        if is_news:
            _log.warning("%s %s (its spans stay queued)", self.destination, answer.message)
        for request in self._requests:
            request.stale = True
        self._retry_at = max(self._retry_at, now + self.policy.backoff_s(answer))
        self._queue.note_error(self.destination.name, answer.message, now)

    def _isolate(self, rows: list[Queued]) -> None:
        """After a server error, arrange to send these batches singly, after other captures.

        Whether other batches then succeed shows if the server is down, or one batch causes the
        error.
        """
        if len(rows) > 1:
            self._unbatched.update(row.id for row in rows)
        elif not self.destination.ordered:
            with self._state.transaction():
                [new_id] = self._queue.replace(self.destination.name, rows[0], [rows[0].batch])
            self._unbatched.discard(rows[0].id)
            self._unbatched.add(new_id)
            self._failing.add(rows[0].capture_id)

    def _accept(self, rows: list[Queued], answer: Answer, is_news: bool, now: float) -> None:
        name, more = self.destination.name, len({row.title for row in rows}) - 1
        title = rows[0].title + (f" and {counted(more, 'other capture')}" if more else "")
        rejection = f"rejected {counted(answer.rejected_spans, 'span')}: {answer.message}"
        with self._state.transaction():
            self._queue.delivered(name, rows, answer.rejected_spans, now)
            if answer.rejected_spans:
                self._queue.note_error(name, f"{rejection} ({title})", now)
                self._queue.note_rejection(name, rows, f"{rejection} ({title})")
        if answer.rejected_spans:
            _log.error("%s: %s %s", title, self.destination, rejection)
        elif answer.message and is_news:
            _log.warning("%s: %s warns: %s", title, self.destination, answer.message)
        self.counts["accepted"] += sum(row.batch.spans for row in rows) - answer.rejected_spans
        self.counts["rejected"] += answer.rejected_spans
        self._dequeued(rows, refused=bool(answer.rejected_spans))

    def _halve(self, row: Queued) -> bool:
        if halves := self.destination.halves(row.batch):
            with self._state.transaction():
                self._queue.replace(self.destination.name, row, halves)
            self.added(row.title, row.capture_id, halves)
            self._dequeued([row], refused=False)
        return bool(halves)

    def _can_set_aside(self, rows: list[Queued]) -> bool:
        """Return whether there is room to keep these refused batches beside the earlier ones."""
        used = self._queue.set_aside_bytes(self.destination.name)
        return not used or used + sum(len(row.batch.body) for row in rows) <= self.max_queue_bytes

    def _set_aside(self, row: Queued, answer: Answer, now: float) -> None:
        name = self.destination.name
        with self._state.transaction():
            self._queue.set_aside(name, row, answer.message, self.max_queue_bytes)
            self._queue.note_error(name, answer.message, now)
        _log.error(
            "%s: %s set aside: %s %s. `nputrace retry` sends them again",
            *(row.title, counted(row.batch.spans, "span"), self.destination, answer.message),
        )
        self.counts["rejected"] += row.batch.spans
        self._dequeued([row], refused=True)

    def _dequeued(self, rows: list[Queued], refused: bool) -> None:
        for row in rows:
            self._unbatched.discard(row.id)
            self.queued_bytes -= len(row.batch.body)
            key = row.title, row.capture_id
            self.waiting[key] -= row.batch.spans
            if self.waiting[key] <= 0:
                del self.waiting[key]
            if refused:
                self.refused.add(key)


def _plain_bytes(rows: list[Queued]) -> int:
    return sum(row.batch.plain_bytes for row in rows)


def _join(batches: list[Batch]) -> Batch:
    return Batch(b"".join([body for body, _ in batches]), sum(spans for _, spans in batches))
