"""Take one destination's queue to it, oldest batch first.

A batch leaves the queue only when the destination has answered. Each destination sends on its
own thread, so a dead one holds up nothing else; the database stays with the main thread.
"""

import logging
import threading
from collections.abc import Callable

from nputrace._daemon.state import Queued, State
from nputrace._sinks.delivery import Answer, Destination, Verdict, retry_delay_s
from nputrace._sinks.tally import counted

#: Runs a function, now or in the background.
Runner = Callable[[Callable[[], None]], None]

_log = logging.getLogger(__name__)


def in_background(function: Callable[[], None]) -> None:
    # A daemon thread, so that a request that hangs cannot delay the exit.
    threading.Thread(target=function, daemon=True).start()


class Courier:
    def __init__(
        self, destination: Destination, state: State, run: Runner, wake: Callable[[], None]
    ) -> None:
        self.destination = destination
        self.queued_bytes = state.queued_bytes(destination.name)
        #: Failed tries in a row, and the answer to the latest.
        self.failures = 0
        self.last_answer = Answer(Verdict.ACCEPTED)
        self.retry_at = 0.0
        #: Every batch up to this id has left the queue.
        self.done_through = 0
        #: The latest batch that the destination refused, in whole or in part.
        self.last_refused = 0
        self._state, self._run, self._wake = state, run, wake
        self._sending: Queued | None = None
        self._answer: Answer | None = None

    @property
    def is_sending(self) -> bool:
        return self._sending is not None

    def collect(self, now: float) -> None:
        if self._sending and self._answer:
            self._settle(self._sending, self._answer, now)
            self._sending = self._answer = None

    def dispatch(self, now: float) -> None:
        if self._sending or now < self.retry_at:
            return
        if queued := self._state.oldest(self.destination.name):
            self._sending = queued
            self._run(lambda: self._send(queued))

    def _send(self, queued: Queued) -> None:
        try:
            self._answer = self.destination.send(queued.batch, queued.title, queued.capture_id)
        except Exception as error:
            self._answer = Answer(
                Verdict.BLOCKED, f"hit a bug in nputrace ({type(error).__name__})"
            )
        self._wake()

    def _settle(self, queued: Queued, answer: Answer, now: float) -> None:
        where, previous, self.last_answer = self.destination, self.last_answer, answer
        if answer.verdict in (Verdict.RETRY, Verdict.BLOCKED):
            self.failures += 1
            self.retry_at = now + retry_delay_s(self.failures, answer)
            if answer.message != previous.message:
                _log.warning("%s %s (its spans stay queued)", where, answer.message)
            return
        if answer.verdict is Verdict.REFUSED:
            self._state.set_aside(queued.id, answer.message)
            _log.error(
                "%s: %s set aside: %s %s. `nputrace convert --otlp` sends the file again",
                *(queued.title, counted(queued.batch.spans, "span"), where, answer.message),
            )
        else:
            self._state.remove(queued.id)
            if self.failures:
                _log.info("%s is accepting spans again", where)
            if answer.rejected_spans:
                spans = counted(answer.rejected_spans, "span")
                _log.error("%s: %s rejected %s: %s", queued.title, where, spans, answer.message)
            elif answer.message:
                _log.warning("%s: %s warns: %s", queued.title, where, answer.message)
        if answer.verdict is Verdict.REFUSED or answer.rejected_spans:
            self.last_refused = queued.id
        self.failures, self.done_through = 0, queued.id
        self.queued_bytes -= len(queued.batch.body)
