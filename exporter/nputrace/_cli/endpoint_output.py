"""The output of `convert --otlp`."""

import time
from contextlib import ExitStack

from nputrace._config.endpoints import Endpoint
from nputrace._export.delivery import Answer, Batch, Verdict
from nputrace._export.otlp.destination import Otlp
from nputrace._export.pace import Pace
from nputrace._export.retry_policy import Action, DeliveryPolicy
from nputrace._model.units import counted
from nputrace._pipeline.tally import CaptureStats


class EndpointOutput:
    """Sends each batch at once. Unlike the daemon, it gives up on an endpoint that stays down."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._destination = Otlp(endpoint)
        self.encoding = self._destination.encoding
        self._lost = self._lost_before_capture = 0
        self._message = ""
        self._policy, self._pace = DeliveryPolicy(), Pace(endpoint.max_traces_per_s)

    def before_capture(self) -> None:
        self._lost_before_capture = self._lost

    def write(self, batch: Batch, stack: ExitStack) -> None:
        if self._policy.is_down:
            self._lost += batch.spans
            return
        if (traces := self._destination.traces_in(batch)) > self._pace.burst:
            action, answer = Action.SPLIT, Answer(Verdict.TOO_LARGE)
        else:
            time.sleep(max(self._pace.ready_at(traces) - time.monotonic(), 0))
            self._pace.note_sent(traces, time.monotonic())
            action = self._policy.decide([batch], answer := self._destination.send(batch))
        if action is Action.WAIT and not self._policy.is_exhausted:
            time.sleep(self._policy.backoff_s(answer))
            self.write(batch, stack)
        elif action is Action.SPLIT and (halves := self._destination.halves(batch)):
            for half in halves:
                self.write(half, stack)
        elif action is not Action.DONE:
            self._lost += batch.spans
            self._message = answer.message
        elif answer.rejected_spans or (answer.message and not self._lost):
            self._lost += answer.rejected_spans
            self._message = f"says: {answer.message or 'rejected'}"

    def after_capture(self, tally: CaptureStats) -> str:
        if lost := self._lost - self._lost_before_capture:
            return f"{lost:,} not delivered"
        return f"sent to {self._destination.directions('', tally.capture_id, tally.search)}"

    def after_all(self) -> tuple[str, bool]:
        message = self._message and f"{self._destination} {self._message}"
        if self._lost:
            return f"error: {counted(self._lost, 'span')} not delivered: {message}", False
        return message, True
