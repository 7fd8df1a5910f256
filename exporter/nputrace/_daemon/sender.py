"""Take one destination's queue to it. This is the delivery policy, for every kind of destination.

A batch leaves the queue only when the destination has answered. Requests run on threads of their
own, so a dead destination holds up nothing else; the database stays with the main thread.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from nputrace._analysis.units import counted
from nputrace._export.delivery import (
    BATCH_BYTES,
    Answer,
    Batch,
    Destination,
    Verdict,
    retry_delay_s,
)
from nputrace._state.database import State
from nputrace._state.queue import Queued

#: Runs a function, now or in the background.
Runner = Callable[[Callable[[], None]], None]

_MAX_IN_FLIGHT = 8
#: After a small request, batches wait this long for others to share the next.
_LINGER_S = 0.05

_log = logging.getLogger(__name__)


def in_background(function: Callable[[], None]) -> None:
    # A daemon thread, so that a request that hangs cannot delay the exit.
    threading.Thread(target=function, daemon=True).start()


@dataclass(slots=True, eq=False)
class _Flight:
    rows: list[Queued]
    #: How many failures there had been when it left.
    era: int
    answer: Answer | None = None


class Sender:
    def __init__(
        self,
        destination: Destination,
        state: State,
        max_queue_bytes: int,
        run: Runner,
        wake: Callable[[], None],
    ) -> None:
        self.destination, self.queued_bytes, self.queued_spans = destination, 0, 0
        #: Since the start: spans accepted, rejected and left out, and errors.
        self.counts: Counter[str] = Counter()
        #: Failed tries in a row, and the answer to the latest.
        self.failures, self.last_answer = 0, Answer(Verdict.ACCEPTED)
        self.retry_at = 0.0
        #: By title and capture id: the spans still queued, and those that were rejected in part.
        self.waiting: Counter[tuple[str, str]] = Counter()
        self.refused: set[tuple[str, str]] = set()
        self.any_refused = False
        self._state, self.max_queue_bytes = state, max_queue_bytes
        self._run, self._wake = run, wake
        self._flights: list[_Flight] = []
        self._era, self._healthy = 0, False
        self._join_bytes = 0 if destination.ordered else BATCH_BYTES
        self._sent_at, self._last_was_small = -inf, False
        self._alone: set[int] = set()
        self.count_queue()

    @property
    def is_sending(self) -> bool:
        return bool(self._flights)

    @property
    def is_full(self) -> bool:
        return self.queued_bytes >= self.max_queue_bytes

    def count_queue(self) -> None:
        rows = self._state.queue.waiting(self.destination.name)
        self.waiting = Counter({(title, capture): spans for title, capture, spans, _ in rows})
        self.queued_bytes = sum(row[3] for row in rows)
        self.queued_spans = self.waiting.total()

    def added(self, title: str, capture_id: str, batches: list[Batch]) -> None:
        for batch in batches:
            self.waiting[title, capture_id] += batch.spans
            self.queued_bytes += len(batch.body)
            self.queued_spans += batch.spans

    def collect(self, now: float) -> None:
        for flight in list(self._flights):
            if flight.answer:
                self._settle(flight, flight.answer, now)  # if this fails, it is tried again
                self._flights.remove(flight)
                whole = flight.answer.verdict is Verdict.ACCEPTED
                self.counts["errors"] += not whole or bool(flight.answer.rejected_spans)

    def next_send_at(self) -> float:
        limit = _MAX_IN_FLIGHT if self._healthy and not self.destination.ordered else 1
        sending = sum(len(row.batch.body) for flight in self._flights for row in flight.rows)
        if len(self._flights) >= limit or self.queued_bytes <= sending:
            return inf
        lingers = not self._alone and self._last_was_small
        return max(self.retry_at, self._sent_at + _LINGER_S if lingers else 0)

    def dispatch(self, now: float) -> None:
        while now >= self.next_send_at():
            taken = {row.id for flight in self._flights for row in flight.rows}
            room = 0 if self._alone else self._join_bytes
            if not (rows := self._state.queue.oldest(self.destination.name, taken, room)):
                self.count_queue()
                return
            self._launch(_Flight(rows, self._era))
            size = sum(len(row.batch.body) for row in rows)
            self._last_was_small = size < self._join_bytes // 4 and not rows[0].batch.is_compressed
            self._sent_at = now

    def _launch(self, flight: _Flight) -> None:
        def send() -> None:
            batches, first = [row.batch for row in flight.rows], flight.rows[0]
            batch = Batch(b"".join([b.body for b in batches]), sum(b.spans for b in batches))
            try:
                flight.answer = self.destination.send(batch, first.title, first.capture_id)
            except Exception as error:
                cause = f"hit a bug in nputrace ({type(error).__name__})"
                flight.answer = Answer(Verdict.BLOCKED, cause)
            self._wake()

        self._flights.append(flight)
        self._run(send)

    def _settle(self, flight: _Flight, answer: Answer, now: float) -> None:
        rows = flight.rows
        if answer.verdict in (Verdict.RETRY, Verdict.BLOCKED):
            self._keep(flight, answer, now)
            return
        if answer.verdict is Verdict.ACCEPTED:
            self._accept(rows, answer, now)
        elif len(rows) > 1:  # any one of them may be the cause
            self._alone.update(row.id for row in rows)
        elif answer.verdict is Verdict.REFUSED or not self._halve(rows[0]):
            self._set_aside(rows[0], answer, now)
        if answer.verdict is Verdict.TOO_LARGE:
            self._join_bytes = min(self._join_bytes, sum(len(row.batch.body) for row in rows) // 2)
        if flight.era == self._era:
            if self.failures and answer.verdict is Verdict.ACCEPTED:
                _log.info("%s is accepting spans again", self.destination)
            self.failures, self.last_answer, self._healthy = 0, answer, True

    def _keep(self, flight: _Flight, answer: Answer, now: float) -> None:
        if answer.message != self.last_answer.message:
            _log.warning("%s %s (its spans stay queued)", self.destination, answer.message)
        self.last_answer, self._healthy = answer, False
        if flight.era == self._era:  # requests that were under way together fail only once
            self.failures, self._era = self.failures + 1, self._era + 1
        self.retry_at = max(self.retry_at, now + retry_delay_s(max(self.failures, 1), answer))
        self._state.queue.note_error(self.destination.name, answer.message, now)

    def _accept(self, rows: list[Queued], answer: Answer, now: float) -> None:
        name, others = self.destination.name, len({row.title for row in rows}) - 1
        title = rows[0].title + (f" and {counted(others, 'other capture')}" if others else "")
        rejection = f"rejected {counted(answer.rejected_spans, 'span')}: {answer.message}"
        with self._state.transaction():
            self._state.queue.delivered(name, rows, answer.rejected_spans, now)
            if answer.rejected_spans:
                self._state.queue.note_error(name, f"{rejection} ({title})", now)
        if answer.rejected_spans:
            _log.error("%s: %s %s", title, self.destination, rejection)
        elif answer.message and answer.message != self.last_answer.message:
            _log.warning("%s: %s warns: %s", title, self.destination, answer.message)
        self.counts["accepted"] += sum(row.batch.spans for row in rows) - answer.rejected_spans
        self.counts["rejected"] += answer.rejected_spans
        self._left_queue(rows, refused=bool(answer.rejected_spans))

    def _halve(self, row: Queued) -> bool:
        if halves := self.destination.halves(row.batch):
            with self._state.transaction():
                self._state.queue.divide(self.destination.name, row, halves)
            self.added(row.title, row.capture_id, halves)
            self._left_queue([row], refused=False)
        return bool(halves)

    def _set_aside(self, row: Queued, answer: Answer, now: float) -> None:
        name = self.destination.name
        with self._state.transaction():
            self._state.queue.set_aside(name, row, answer.message, self.max_queue_bytes)
            self._state.queue.note_error(name, answer.message, now)
        _log.error(
            "%s: %s set aside: %s %s. `nputrace retry` sends them again",
            *(row.title, counted(row.batch.spans, "span"), self.destination, answer.message),
        )
        self.counts["rejected"] += row.batch.spans
        self._left_queue([row], refused=True)

    def _left_queue(self, rows: list[Queued], refused: bool) -> None:
        self.any_refused |= refused
        for row in rows:
            self._alone.discard(row.id)
            self.queued_bytes -= len(row.batch.body)
            self.queued_spans -= row.batch.spans
            self.waiting[key := (row.title, row.capture_id)] -= row.batch.spans
            if self.waiting[key] <= 0:
                del self.waiting[key]
            if refused:
                self.refused.add(key)
