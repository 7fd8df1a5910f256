"""Decide which inferences are runs of one model, and so belong in one `RunStats`.

A `Collector` sorts the traces of one capture, `merge_runs` joins what its reads gave, and a
`RunPool` joins captures. Readers mark where each run begins. Within a run, the ops tell models
apart.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain, repeat
from pathlib import PurePath

from nputrace._analysis.inference.breakdown import Inference
from nputrace._analysis.inference.findings import options_of
from nputrace._analysis.inference.roles import PART_SPANS
from nputrace._analysis.inference.totals import sum_totals
from nputrace._analysis.runs.latency import PrintedStats
from nputrace._analysis.runs.stats import Kind, Recorded, RunStats
from nputrace._model import attributes as attr
from nputrace._model.hints import Hints, SummaryRole, matches
from nputrace._model.records import Attributes, Basis, RunStart, Tier, Timing
from nputrace._model.traces import Trace

#: How much of their ops two inferences of one model have in common: if a branch or an abridged
#: table may explain the rest, and otherwise.
_HALF_ALIKE, _NEARLY_ALIKE = 0.5, 0.9
_PRINTED = attr.MEDIAN_NS, attr.MIN_NS, attr.MAX_NS, attr.STDDEV_NS, attr.FIRST_NS
_RECORDED = attr.COMPARISON_ID, attr.COMPARISON_ROUND, attr.UNPROFILED_NS, attr.WAITED_NS
#: The `run_start` that all runs of a single inference share, so that they are combined.
_SINGLE_INFERENCES = -1
_BASES = {basis.value: basis for basis in Basis}


class Collector:
    """Sorts the traces of one capture into runs."""

    def __init__(self, capture: str = "") -> None:
        self._capture = capture
        self._groups: dict[Hashable, list[RunStats]] = defaultdict(list)
        self._by_signature: dict[Hashable, RunStats] = {}
        #: An inference is held until the next trace shows that no more of it follows.
        self._pending: tuple[Trace, Inference] | None = None
        #: The runs that have had an inference since the last set-up, with the latest last.
        self._running: dict[RunStats, None] = {}
        self._has_setup = False
        #: By format, the set-up that no inference has followed yet.
        self._setup_ns: Counter[str] = Counter()
        #: By format and process, the `run_start` of the run that is under way.
        self._run_starts: dict[tuple[str, str | None], int] = {}
        #: By format, the mark of a set-up that no inference has followed yet.
        self._marks: dict[str, object] = {}

    def add(self, trace: Trace) -> None:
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

        Unless `final`, an inference that may continue is left for later.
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
        """Return the runs with only the inferences that were added since the last call."""
        runs = self.runs(final)
        taken = [run.copy() for run in runs]
        for run in runs:
            run.clear()
        return taken

    def _add_setup(self, trace: Trace) -> None:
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

    def _place(self, trace: Trace, inference: Inference) -> None:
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

    def _add_summary(self, trace: Trace) -> None:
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
        self, trace: Trace, about: Attributes, kind: Kind, signature: frozenset[int]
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
        if not (run := _most_alike(self._groups[key], signature, may_lack_ops)):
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


def _may_continue(trace: Trace) -> bool:
    return len(trace.tree) >= PART_SPANS or trace.hints.summary_role is not SummaryRole.WHOLE_RUN


def _start(trace: Trace, about: Attributes) -> int:
    original = about.get(attr.ORIGINAL_START)
    start_ns = original if isinstance(original, int) else trace.start_unix_ns
    return min(max(start_ns, 0), 2**62)  # so that it can be stored


def _kind(trace: Trace, about: Attributes) -> Kind:
    if trace.error:
        return Kind.FAILED
    if _is_average(trace, about):
        return Kind.AVERAGED
    return Kind.SYNTHETIC if about.get(attr.INFERENCE_SYNTHETIC) else Kind.LISTED


def _is_average(trace: Trace, about: Attributes) -> bool:
    """Recognise a mean, also at an assumed clock, where only its count shows that it is one."""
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


def _most_alike(
    runs: Iterable[RunStats],
    signature: frozenset[int],
    may_lack_ops: Iterable[RunStats] = (),
    least: float = 0,
) -> RunStats | None:
    def fit(run: RunStats) -> float:
        ours = run.signature
        if not (ours and signature) and run in may_lack_ops:
            return 1
        share = likeness(ours, signature)
        return share if share >= max(least, _least_likeness(run.hints, ours, signature)) else 0

    best = max(runs, key=fit, default=None)
    return best if best and fit(best) else None


def _least_likeness(hints: Hints, ours: frozenset[int], theirs: frozenset[int]) -> float:
    """Return how alike two signatures must be to be one model's.

    A fixed graph may lose rows in a capture, but cannot gain different ones.
    """
    if hints.dynamic_graph or hints.partial_detail:
        return _HALF_ALIKE
    if not (ours <= theirs or theirs <= ours):
        return 1
    return _HALF_ALIKE if hints.abridged_tables else _NEARLY_ALIKE


def likeness(ours: frozenset[int], theirs: frozenset[int]) -> float:
    """Return the share of two signatures' ops that both have."""
    shared = len(ours & theirs)
    return shared / (len(ours) + len(theirs) - shared) if ours or theirs else 1


def stops_early(run: RunStats, whole: RunStats) -> bool:
    """Decide whether a run has only some of another's ops, though its runtime always runs all."""
    branches = run.hints.branch_ops
    if not (branches and run.signature and run.signature < whole.signature):
        return False
    return not any(matches(branches, name) for name in run.totals.types)


def count_inferences(runs: Iterable[RunStats]) -> int:
    return sum(run.inferences for run in runs if run.kind is not Kind.TOTALS)


def _identity(run: RunStats) -> Hashable:
    is_fragment = run.basis is Basis.FRAGMENT
    return run.format, run.model, run.kind, run.is_total, is_fragment, run.process, run.rank


def merge_runs(runs: list[RunStats], later: Iterable[RunStats]) -> None:
    """Add a later chunk or read of the same capture. Until a mark, it continues the latest run."""
    by_end = sorted(runs, key=lambda run: run.sessions[-1].indexes[-1] if run.sessions else -1)
    latest = {(run.format, run.process): run.run_start for run in by_end}
    groups = defaultdict(list)
    for run in runs:
        groups[_identity(run), run.run_start].append(run)
    for run in later:
        start = latest.get((run.format, run.process)) if run.run_start is None else run.run_start
        same = groups[_identity(run), start]
        continues = run.hints.partial_detail and not any(s.is_new for s in run.sessions[:1])
        continues |= bool(run.separate_pass.inferences)
        if match := _most_alike(same, run.signature, same if continues else ()):
            match.merge(run)
        elif run.sessions or run.separate_pass.inferences:
            runs.append(copy := run.copy())
            same.append(copy)
            copy.run_start = start


def _whose(run: RunStats) -> Hashable:
    return run.format, run.model, run.board, run.rank, run.source, run.run_start


class RunPool:
    """Gathers the runs of many captures.

    With `by_model`, all runs of a model that the user named are combined. With `by_run` too, only
    those with the same run name are.
    """

    def __init__(self, by_model: bool = False, by_run: bool = False) -> None:
        self._by_model, self._by_run = by_model, by_run
        self._groups: dict[Hashable, list[RunStats]] = defaultdict(list)
        self._titles: Counter[str] = Counter()

    def unique(self, title: str) -> str:
        self._titles[title] += 1
        return title if self._titles[title] == 1 else f"{title} ({self._titles[title]})"

    def add(self, runs: list[RunStats]) -> None:
        """Add all the runs of one capture."""
        is_alone = count_inferences(runs) == 1
        for run in (run for run in runs if run.sessions):
            source, start, least = run.source, run.run_start, 1.0
            within: Hashable = run.process
            if (run.is_named or run.comparison) and self._by_model:
                inputs = frozenset(run.inputs if len(run.inputs) == 1 and not is_alone else ())
                source, start, least = None, None, _NEARLY_ALIKE
                within = self._by_run and run.run, inputs, run.comparison, run.configuration
            elif run.rotated_by:
                source, start, least = str(PurePath(run.captures[0]).parent), None, _NEARLY_ALIKE
                within = run.rotated_by
            elif is_alone and run.kind in (Kind.LISTED, Kind.FAILED):
                # Some profilers write a file for each request.
                source, start, within = str(PurePath(run.captures[0]).parent), None, run.run
            # An estimated latency may be another file's view of an inference that one measured.
            sort = run.kind, run.is_total, run.basis, run.timing is Timing.ESTIMATED
            copy = run.copy()
            copy.source, copy.run_start = source, start
            for session in copy.sessions[:1]:
                session.begins_run = True
            group = self._groups[_whose(copy), within, sort]
            if match := _most_alike(group, run.signature, least=least):
                match.add_repeat(copy)
            else:
                group.append(copy)

    def runs(self) -> list[RunStats]:
        """Return all runs.

        Failed inferences are counted in the run that has their ops, if there is one.
        """
        runs = [run for group in self._groups.values() for run in group]
        by_capture = defaultdict(list)
        for run in runs:
            for capture in run.captures:
                by_capture[capture].append(run)
        for run in (run for run in runs if run.hints.branch_ops):
            if any(stops_early(run, other) for other in by_capture[run.captures[0]]):
                run.kind = Kind.FAILED
        finished, has_ranks = defaultdict(list), len({run.rank for run in runs} - {None}) > 1
        for run in runs:
            run.failed, run.rank = 0, run.rank if has_ranks else None
            if run.kind is not Kind.FAILED:
                finished[_whose(run)].append(run)
        kept = []
        for run in runs:
            others = finished[_whose(run)]
            owners = (other for other in others if run.signature <= other.signature)
            if run.kind is Kind.FAILED and (owner := next(owners, None)):
                owner.failed += run.inferences
            else:
                kept.append(run)
        return kept
