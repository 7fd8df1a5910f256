"""Encode traces for some destinations, and pack them with the progress that they stand for."""

from collections import defaultdict

from nputrace._analysis.runs.collector import Collector
from nputrace._analysis.runs.grouping import merge_runs
from nputrace._analysis.runs.stats import RunStats
from nputrace._config import Settings
from nputrace._daemon.jobs import Chunk, Job, Outcome
from nputrace._daemon.worker.revisions import Selection
from nputrace._daemon.worker.stream_matching import key_of
from nputrace._export.delivery import Batch
from nputrace._model import attributes as attr
from nputrace._model.traces import Trace, usable_bytes
from nputrace._pipeline.parenting import BytesByTrace
from nputrace._state.checkpoints import REPLACED, Checkpoints, Claim, Exported, Stream

MAX_STORED_NS = 2**63 - 1


class Packer:
    def __init__(
        self,
        job: Job,
        outcome: Outcome,
        checkpoints: Checkpoints,
        stream: Stream,
        settings: Settings,
        selection: Selection,
    ) -> None:
        self._measures, self.has_revised = job.measure, False
        #: Those of all its chunks.
        self.runs: list[RunStats] = []
        #: What the history had of the stream before this read.
        self.coverage = checkpoints.history_coverage(stream.name)
        self._entries, self._outgoing = selection.entries, selection.outgoing
        self.stream, self._settings, self._left_out = stream, settings, 0
        self._encoders = {
            name: job.encodings[name](stream.title or "", checkpoints.memo(stream.name, name))
            for name in outcome.destinations
        }
        self._batches: dict[str, list[Batch]] = defaultdict(list)
        self._absorbed: list[str] = []
        self.outcome, self._collector = outcome, Collector(stream.title or job.title)
        callers = filter(None, (settings.caller, *(call.caller for call in settings.calls)))
        trace_ids = {caller.span.trace_id for caller in callers}
        self.used = BytesByTrace({each: checkpoints.used_in(each) for each in trace_ids})
        self._claimed = self.used.copy()
        #: The applications' traces that have grown since the last chunk.
        self._grown: set[bytes] = set()

    @property
    def is_due(self) -> bool:
        return any(self._batches.values())

    def measure(self, trace: Trace) -> None:
        if self.outcome.counts and not self._outgoing[key_of(trace)].is_counted:
            self._collector.add(trace)

    def add(self, trace: Trace) -> None:
        outgoing = self._outgoing.pop(key := key_of(trace))
        trace.replaces = tuple(earlier.root for earlier in outgoing.predecessors)
        self.has_revised |= bool(outgoing.replaces)
        self._absorbed += outgoing.absorbs
        for replaced, earlier in outgoing.replaces.items():
            self._entries[replaced] = earlier._replace(digest=REPLACED)
        duration_ns = None if trace.left_out else min(trace.tree.durations_ns[0], MAX_STORED_NS)
        self._entries[key] = Exported(
            outgoing.digest, outgoing.revision, trace.link_to(0), outgoing.kind, duration_ns
        )
        self.outcome.tally.add(trace)
        if trace.parent:
            self._grown.add(trace.trace_id)
        self._left_out += trace.left_out
        end_ns = self.stream.end_unix_ns
        if trace.about[attr.TIME_SOURCE] != "capture":
            end_ns = max(end_ns, trace.start_unix_ns + trace.tree.extent_ns()[1])
        self.stream = self.stream._replace(
            capture_id=trace.capture_id, end_unix_ns=min(end_ns, MAX_STORED_NS)
        )
        for name, encoder in self._encoders.items():
            self._batches[name] += encoder.add(trace)

    def chunk(self, final: bool = False) -> Chunk:
        runs = self._collector.runs() if final else self._collector.take(final=False)
        merge_runs(self.runs, runs)
        encoders, room = self._encoders.items(), usable_bytes(self._settings.max_trace_bytes)
        claims = [Claim(each, self.used[each] - self._claimed[each], room) for each in self._grown]
        for claim in claims:
            self._claimed[claim.trace_id] += claim.size
        chunk = Chunk(
            self.outcome.progress,
            self.stream,
            dict(self._entries),
            {name: [*self._batches.pop(name, ()), *encoder.flush()] for name, encoder in encoders},
            {name: encoder.memo() for name, encoder in encoders},
            self._left_out,
            claims,
            [run.without_tables() for run in runs if self._measures],
            self._absorbed,
        )
        self._entries.clear()
        self._left_out, self._grown, self._absorbed = 0, set(), []
        return chunk
