"""Encode traces for some destinations, and pack them with the progress that they stand for."""

from collections import defaultdict

from nputrace._analysis.pooling import Collector, merge_runs
from nputrace._config import Settings
from nputrace._daemon.jobs import Chunk, Job, Outcome
from nputrace._daemon.worker.streams import key_of
from nputrace._export.delivery import Batch
from nputrace._model import attributes as attr
from nputrace._model.traces import Trace, usable_bytes
from nputrace._pipeline.parenting import BytesByTrace
from nputrace._state.checkpoints import Checkpoints, Claim, Exported, Progress, Stream


class Packer:
    def __init__(
        self,
        job: Job,
        outcome: Outcome,
        checkpoints: Checkpoints,
        stream: Stream,
        settings: Settings,
    ) -> None:
        self.entries: dict[str, Exported] = {}
        self._stream, self._settings, self._left_out = stream, settings, 0
        self._encoders = {
            name: job.encodings[name](stream.title or "", checkpoints.memo(stream.name, name))
            for name in outcome.destinations
        }
        self._batches: dict[str, list[Batch]] = defaultdict(list)
        self._outcome, self._collector = outcome, Collector(stream.title or job.title)
        self.used = BytesByTrace()
        if caller := settings.caller:
            self.used[caller.span.trace_id] = checkpoints.used_in(caller.span.trace_id)
        self._claimed = self.used.total()

    @property
    def is_due(self) -> bool:
        return any(self._batches.values())

    def measure(self, trace: Trace) -> None:
        if self._outcome.counts and attr.REVISION not in trace.about:
            self._collector.add(trace)

    def add(self, trace: Trace, digest: str, revision: int) -> None:
        self.entries[key_of(trace)] = Exported(digest, revision, trace.link_to(0))
        self._left_out += trace.left_out
        end_ns = self._stream.end_unix_ns
        if trace.about[attr.TIME_SOURCE] != "capture":
            end_ns = max(end_ns, trace.start_unix_ns + trace.tree.extent_ns()[1])
        self._stream = self._stream._replace(capture_id=trace.capture_id, end_unix_ns=end_ns)
        for name, encoder in self._encoders.items():
            self._batches[name] += encoder.add(trace)

    def chunk(self, progress: Progress, final: bool = False) -> Chunk:
        merge_runs(self._outcome.runs, runs := self._collector.take(final))
        encoders, claim = self._encoders.items(), None
        if (caller := self._settings.caller) and (size := self.used.total() - self._claimed):
            claim = Claim(caller.span.trace_id, size, usable_bytes(self._settings.max_trace_bytes))
        chunk = Chunk(
            progress,
            self._stream,
            dict(self.entries),
            {name: [*self._batches.pop(name, ()), *one.flush()] for name, one in encoders},
            {name: one.memo() for name, one in encoders},
            self._left_out,
            claim,
            runs,
        )
        self.entries.clear()
        self._left_out, self._claimed = 0, self.used.total()
        return chunk
