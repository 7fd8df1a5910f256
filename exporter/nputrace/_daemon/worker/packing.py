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
from nputrace._model.traces import PlacedTrace, usable_bytes
from nputrace._pipeline.parenting import BytesByTrace
from nputrace._state.checkpoints import REPLACED, Checkpoints, Claim, Exported, Stream
from nputrace._state.history_updates import Coverage

MAX_STORED_NS = 2**63 - 1


class Packer:
    """Encodes the traces of one read, and gathers them into chunks."""

    def __init__(
        self,
        job: Job,
        outcome: Outcome,
        checkpoints: Checkpoints,
        stream: Stream,
        settings: Settings,
        selection: Selection,
    ) -> None:
        self.stream, self.outcome = stream, outcome
        self._job, self._settings, self._selection = job, settings, selection
        #: The figures of all the chunks so far, and whether any of them revised a trace.
        self.runs: list[RunStats] = []
        self.has_revised = False
        #: How much of the stream the history had before this read.
        self.coverage, memos = Coverage.PARTIAL, {}
        if stream.capture_id:  # otherwise nothing has been exported yet
            self.coverage = checkpoints.history_coverage(stream.name)
            memos = {name: checkpoints.memo(stream.name, name) for name in outcome.destinations}
        self._encoders = {
            name: job.encodings[name](stream.title or "", memos.get(name))
            for name in outcome.destinations
        }
        self._collector = Collector(stream.title or job.title)
        callers = filter(None, (settings.caller, *(call.caller for call in settings.calls)))
        trace_ids = {caller.span.trace_id for caller in callers}
        #: The bytes in each application's trace, and how many of them earlier chunks have claimed.
        self.used = BytesByTrace({each: checkpoints.used_in(each) for each in trace_ids})
        self._claimed = self.used.copy()
        # What has been added since the last chunk. `_grown` has the ids of applications' traces.
        self._batches: dict[str, list[Batch]] = defaultdict(list)
        self._absorbed: list[str] = []
        self._grown: set[bytes] = set()
        self._left_out = 0

    @property
    def is_due(self) -> bool:
        return any(self._batches.values())

    def measure(self, trace: PlacedTrace) -> None:
        if self.outcome.counts and not self._selection.outgoing[key_of(trace)].is_counted:
            self._collector.add(trace)

    def add(self, trace: PlacedTrace) -> None:
        outgoing = self._selection.outgoing.pop(key := key_of(trace))
        trace.replaces = tuple(earlier.root for earlier in outgoing.predecessors)
        self.has_revised |= bool(outgoing.replaces)
        self._absorbed += outgoing.absorbs
        for replaced, earlier in outgoing.replaces.items():
            self._selection.entries[replaced] = earlier._replace(digest=REPLACED)
        duration_ns = None if trace.left_out else min(trace.tree.durations_ns[0], MAX_STORED_NS)
        self._selection.entries[key] = Exported(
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
        """Return the traces encoded since the last call, with the progress to store alongside them.

        `final` says that the whole file has been read, so the figures of its last run are included
        too.
        """
        runs = self._collector.runs() if final else self._collector.take(final=False)
        merge_runs(self.runs, runs)
        encoders, room = self._encoders.items(), usable_bytes(self._settings.max_trace_bytes)
        claims = [Claim(each, self.used[each] - self._claimed[each], room) for each in self._grown]
        for claim in claims:
            self._claimed[claim.trace_id] += claim.size
        chunk = Chunk(
            self.outcome.progress,
            self.stream,
            dict(self._selection.entries),
            {name: [*self._batches.pop(name, ()), *encoder.flush()] for name, encoder in encoders},
            {name: encoder.memo() for name, encoder in encoders},
            self._left_out,
            claims,
            [run.without_tables() for run in runs if self._job.measure],
            self._absorbed,
        )
        self._selection.entries.clear()
        self._left_out, self._grown, self._absorbed = 0, set(), []
        return chunk
