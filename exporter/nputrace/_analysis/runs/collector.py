"""Sort the traces of one capture into runs, with a `RunStats` for each.

A format's reader marks where each run begins. Inferences of one run that have different ops are
taken for different models, and kept apart.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import chain, repeat

from nputrace._analysis.inference.breakdown import Inference
from nputrace._analysis.inference.findings import options_of
from nputrace._analysis.inference.roles import PART_SPANS
from nputrace._analysis.inference.totals import sum_totals
from nputrace._analysis.runs.grouping import most_alike
from nputrace._analysis.runs.latency import PrintedStats
from nputrace._analysis.runs.stats import Kind, Recorded, RunStats
from nputrace._model import attributes as attr
from nputrace._model.hints import SummaryRole
from nputrace._model.records import Attributes, Basis, RunStart, Tier, Timing
from nputrace._model.traces import PlacedTrace

_PRINTED = attr.MEDIAN_NS, attr.MIN_NS, attr.MAX_NS, attr.STDDEV_NS, attr.FIRST_NS
_RECORDED = attr.COMPARISON_ID, attr.COMPARISON_ROUND, attr.UNPROFILED_NS, attr.WAITED_NS
#: The `run_start` that all runs of a single inference share, so that they are combined.
_SINGLE_INFERENCES = -1
_BASES = {basis.value: basis for basis in Basis}


class Collector:
    def __init__(self, capture: str = "") -> None:
        self._capture = capture
        self._groups: dict[Hashable, list[RunStats]] = defaultdict(list)
        self._by_signature: dict[Hashable, RunStats] = {}
        #: An inference is held until the next trace shows that no more of it follows.
        self._pending: tuple[PlacedTrace, Inference] | None = None
        #: The runs that have had an inference since the last set-up, with the latest last.
        self._running: dict[RunStats, None] = {}
        self._has_setup = False
        #: By format, the set-up that no inference has followed yet.
        self._setup_ns: Counter[str] = Counter()
        #: By format and process, the `run_start` of the run that is under way.
        self._run_starts: dict[tuple[str, str | None], int] = {}
        #: By format, the mark of a set-up that no inference has followed yet.
        self._marks: dict[str, object] = {}

    def add(self, trace: PlacedTrace) -> None:
        if trace.part:
            if self._pending:
                self._pending[1].add_part(trace)
        elif trace.tier is Tier.SUMMARY and trace.hints.summary_role is not SummaryRole.WHOLE_RUN:
            if self._pending and self._pending[0].format == trace.format:
                self._pending[1].add_summary(trace)
        else:
            self._place_pending()
            if trace.tier is Tier.SETUP:
                self._add_setup(trace)
            elif trace.tier is Tier.INFERENCE:
                self._pending = trace, Inference(trace)
            else:
                self._add_summary(trace)

    def runs(self, final: bool = True) -> list[RunStats]:
        """Return the runs so far.

        Unless `final`, the latest inference is left out if a later trace may still add to it.
        """
        if final or not (self._pending and _may_continue(self._pending[0])):
            self._place_pending()
        runs = (run for group in self._groups.values() for run in group)
        return [
            run
            for run in runs
            if run.sessions or run.average.inferences or run.separate_pass.inferences
        ]

    def take(self, final: bool = True) -> list[RunStats]:
        """Return the runs and empty them, so that the next call gives only newer inferences."""
        runs = self.runs(final)
        taken = [run.copy() for run in runs]
        for run in runs:
            run.clear()
        return taken

    def _add_setup(self, trace: PlacedTrace) -> None:
        about = trace.about
        if not (about.get(attr.BETWEEN_INFERENCES) or about.get(attr.WITHIN_SETUP)):
            self._running, self._has_setup = {}, True
            self._setup_ns[trace.format] += trace.tree.durations_ns[0]
        if mark := about.get(attr.RUN_START):
            self._marks[trace.format] = mark

    def _place_pending(self) -> None:
        if pending := self._pending:
            self._pending = None
            self._place(*pending)

    def _place(self, trace: PlacedTrace, inference: Inference) -> None:
        about, root, length_ns = trace.about, trace.tree.ops[0], trace.tree.durations_ns[0]
        totals, index = inference.totals(), _integer(about, attr.INFERENCE_INDEX)
        if mark := about.get(attr.RUN_START, self._marks.pop(trace.format, None)):
            writer = trace.format, _text(about, attr.PROCESS_PID)
            self._run_starts[writer] = _SINGLE_INFERENCES if mark == RunStart.ONLY else index
        run = self._run(trace, about, _kind(trace, about), inference.signature)
        is_new = self._has_setup and run not in self._running
        run.add(totals, self._capture, index, is_new, inference.input, begins_run=bool(mark))
        run.add_basis(_BASES.get(str(about.get(attr.BASIS))))
        if setup_ns := self._setup_ns.pop(trace.format, 0):
            run.setups_ns.append(setup_ns)
        run.end_unix_ns = max(run.end_unix_ns, _start(trace, about) + length_ns)
        self._running.pop(run, None)
        self._running[run] = None
        peaks = run.peak_memory_bytes, _integer(about, attr.PEAK_MEMORY_BYTES)
        run.peak_memory_bytes = max(*peaks, min(inference.peak_memory_bytes, 2**62))
        run.options |= options_of(about)
        # A compiler's estimate is `estimated` even at a clock that is known.
        is_clock_known = run.basis is Basis.OFF_DEVICE and not about.get(attr.CLOCK_ASSUMED)
        if root.timing is Timing.ESTIMATED and not is_clock_known:
            run.estimated_at_mhz = _positive(about, attr.CLOCK_MHZ)
        if throughput := _positive(about, attr.THROUGHPUT):
            run.throughputs.append(throughput)
        run.add_op_time(inference.op_time_ns)
        if _is_average(trace, about) and not run.is_total:
            count = _count(about)
            figures = (_integer(about, name) if name in about else None for name in _PRINTED)
            run.printed.append(PrintedStats(count or None, length_ns, *figures))
            if count:
                run.average = sum_totals([run.average, sum_totals([totals], count)])

    def _add_summary(self, trace: PlacedTrace) -> None:
        about, summary = trace.about, Inference(trace)
        totals = summary.totals()
        if about.get(attr.SEPARATE_PASS):
            # A later read may hold only this, and `merge_runs` then finds its inferences.
            running = (run for run in reversed(self._running) if run.format == trace.format)
            run = next(running, None) or self._run(trace, about, Kind.LISTED, frozenset())
            run.add_separate_pass(totals, is_total=bool(about.get(attr.TOTAL)))
            run.add_op_time(summary.op_time_ns)
            run.signature = run.signature or summary.signature
            return
        listing = [r for r in self._running if (r.format, r.kind) == (trace.format, Kind.LISTED)]
        if listing and (count := _count(about)):
            listing[-1].average = sum_totals([listing[-1].average, sum_totals([totals], count)])
        elif totals.types:
            self._run(trace, about, Kind.TOTALS, summary.signature).add(totals, self._capture, 0)

    def _run(
        self, trace: PlacedTrace, about: Attributes, kind: Kind, signature: frozenset[int]
    ) -> RunStats:
        model, process = _text(about, attr.MODEL), _text(about, attr.PROCESS_PID)
        is_total = kind is Kind.TOTALS or bool(about.get(attr.TOTAL))
        rank, device = _text(about, f"npu.{trace.format}.rank"), _text(about, attr.DEVICE)
        rank = f"rank {rank}" if rank else device and f"device {device}"
        start = self._run_starts.get((trace.format, process))
        basis = about.get(attr.BASIS)
        measure = basis if basis in (Basis.FRAGMENT, Basis.OPS, Basis.OFF_DEVICE) else None
        key = trace.format, model, kind, is_total, measure, trace.resource, process, rank, start
        if run := self._by_signature.get((key, signature)):
            return run
        may_lack_ops = self._running if trace.hints.partial_detail else ()
        if not (run := most_alike(self._groups[key], signature, may_lack_ops)):
            board, name = _text(dict(trace.resource), attr.HOST_NAME), _text(about, attr.RUN)
            run = RunStats(trace.format, model, kind, board, name, process, self._capture)
            run.start_unix_ns = run.end_unix_ns = _start(trace, about)
            run.hints, run.is_named = trace.hints, trace.is_named
            run.is_total, run.rank, run.run_start = is_total, rank, start
            run.device = device if device and not device.isdigit() else None
            run.attributes = {
                name: str(value)
                for name, value in (*trace.resource, *trace.user_attributes)
                if name not in (attr.HOST_NAME, attr.SERVICE_NAME, attr.RUN_PROCESS, *_RECORDED)
            }
            run.comparison = _text(about, attr.COMPARISON_ID)
            run.rotated_by = _text(about, attr.RUN_PROCESS)
            if any(name in about for name in _RECORDED):
                run.recorded = {self._capture: _recorded(about)}
            self._groups[key].append(run)
        run.signature = run.signature or signature
        if signature or not trace.hints.partial_detail:
            self._by_signature[key, signature] = run
        return run


def _recorded(about: Attributes) -> Recorded:
    def listed(name: str) -> list[int]:
        value = about.get(name)
        return [n for n in value if isinstance(n, int)] if isinstance(value, tuple) else []

    waits_ns = chain(listed(attr.WAITED_NS), repeat(0))
    pairs = [
        (a, b) for a, b in zip(listed(attr.UNPROFILED_NS), waits_ns, strict=False) if a > b >= 0
    ]
    return Recorded(
        _integer(about, attr.COMPARISON_ROUND),
        [latency_ns for latency_ns, _ in pairs],
        [latency_ns - wait_ns for latency_ns, wait_ns in pairs],
    )


def _may_continue(trace: PlacedTrace) -> bool:
    """Return whether later traces may add to this inference, as further parts or as its summary."""
    return len(trace.tree) >= PART_SPANS or trace.hints.summary_role is not SummaryRole.WHOLE_RUN


def _start(trace: PlacedTrace, about: Attributes) -> int:
    original = about.get(attr.ORIGINAL_START)
    start_ns = original if isinstance(original, int) else trace.start_unix_ns
    return min(max(start_ns, 0), 2**62)  # so that it can be stored


def _kind(trace: PlacedTrace, about: Attributes) -> Kind:
    if trace.error:
        return Kind.FAILED
    if _is_average(trace, about):
        return Kind.AVERAGED
    return Kind.SYNTHETIC if about.get(attr.INFERENCE_SYNTHETIC) else Kind.LISTED


def _is_average(trace: PlacedTrace, about: Attributes) -> bool:
    """Return whether a trace is a mean over several inferences.

    Such a trace is normally marked `averaged`. If its times come from an assumed clock it is marked
    `estimated` instead, and then only its count of inferences shows that it is a mean.
    """
    timing = trace.tree.ops[0].timing
    return timing is Timing.AVERAGED or (timing is Timing.ESTIMATED and _count(about) > 1)


def _positive(about: Attributes, name: str) -> float | None:
    value = about.get(name)
    return float(value) if isinstance(value, int | float) and 0 < value < 2**62 else None


def _text(about: Attributes, name: str) -> str | None:
    return str(about[name]) if name in about else None


def _count(about: Attributes) -> int:
    """Return how many inferences an average covers, or 0 if that is unknown or absurd."""
    count = _integer(about, attr.INFERENCE_COUNT)
    return count if count < 2**32 else 0


def _integer(about: Attributes, name: str) -> int:
    value = about.get(name)
    return value if isinstance(value, int) and 0 <= value < 2**62 else 0
