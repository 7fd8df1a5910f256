"""`RunStats` holds a run's latencies and op times. Every report and metric is computed from it."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain, pairwise
from typing import NamedTuple, Self, TypeVar, cast

from nputrace._analysis.inference.breakdown import OpLabels
from nputrace._analysis.inference.buckets import grouped
from nputrace._analysis.inference.llm_phases import Phase, generates_tokens, phase_of
from nputrace._analysis.inference.totals import Totals, is_worth_summing, least_certain, sum_totals
from nputrace._analysis.runs.latency import MOST_WARM_UP, Latency, PrintedStats, warm_up_count
from nputrace._analysis.runs.significance import Mean, trimmed_mean
from nputrace._model import attributes as attr
from nputrace._model.hints import DEFAULT_HINTS, FormatHints
from nputrace._model.records import Basis, Timing
from nputrace._model.serialization import dumps, loads

_Item = TypeVar("_Item")


class Kind(StrEnum):
    LISTED = "listed"
    AVERAGED = "averaged"
    SYNTHETIC = "synthetic"
    FAILED = "failed"
    TOTALS = "totals"


#: Stands for an attribute that pooled captures disagree on.
SEVERAL = "(several values)"


class Sample(NamedTuple):
    """One inference after the warm-up."""

    latency_ns: int
    capture: str
    #: The inference's `npu.inference.index`.
    number: int
    input: str


class Recorded(NamedTuple):
    """The round and the unprofiled latencies that `nputrace record` put in a sidecar."""

    #: Which round of a comparison the capture is, or 0 outside a comparison.
    round: int
    unprofiled_ns: list[int]
    #: The same latencies, less the time that each spent waiting for a core.
    unhindered_ns: list[int]


@dataclass(slots=True)
class Session:
    """The inferences from one loading of the model to the next, with their own warm-up."""

    capture: str
    #: Whether the model was loaded for it. Otherwise it continues the capture's previous session.
    is_new: bool
    latencies_ns: list[int] = field(default_factory=list)
    indexes: list[int] = field(default_factory=list)
    #: Its first inferences are kept apart until the rest show how many of them were warming up.
    first: list[Totals] = field(default_factory=list)
    #: The shape of each inference's input, or an empty string where that is unknown.
    inputs: list[str] = field(default_factory=list)
    #: Whether a run begins with it. The first session of each capture always begins one.
    begins_run: bool = False


@dataclass(eq=False)
class RunStats:
    """The latencies and summed op times of one model's inferences in a run.

    A run can be read in pieces: merging their stats gives the same as reading it whole.
    """

    format: str
    model: str | None
    kind: Kind
    board: str | None = None
    run: str | None = None
    process: str | None = None
    #: The capture or directory that it is all from, if it is not pooled by its model's name.
    source: str | None = None
    start_unix_ns: int = 0
    end_unix_ns: int = 0
    signature: frozenset[int] = frozenset()
    timing: Timing = Timing.MEASURED
    #: Failed inferences of the same model. `RunPool` sets this.
    failed: int = 0
    sessions: list[Session] = field(default_factory=list)
    #: The inferences that are known to be no warm-up, summed except for a typical one. Those whose
    #: input is one token are kept apart, since they may prove to be a language model's decode.
    steady: list[Totals] = field(default_factory=list)
    one_token: list[Totals] = field(default_factory=list)
    #: The profiler's own averages, times the number of inferences that they cover.
    average: Totals = field(default_factory=Totals)
    #: The self time of every listed op, warm-up included, for the metrics.
    op_time_ns: dict[OpLabels, float] = field(default_factory=dict)
    #: Whether the user named the model. A name from a capture is often only that of a file.
    is_named: bool = False
    #: Whether its times are sums over an unknown number of inferences.
    is_total: bool = False
    #: Which rank or device of a distributed job it is.
    rank: str | None = None
    #: The attributes that the sidecar gave.
    attributes: dict[str, str] = field(default_factory=dict)
    #: For each session that has one, the set-up before it.
    setups_ns: list[int] = field(default_factory=list)
    #: What the profiler printed beside each of its averages.
    printed: list[PrintedStats] = field(default_factory=list)
    #: What its inferences' durations are. None if an earlier release stored it or wrote its trace.
    basis: Basis | None = None
    #: Tells the runs of one capture apart: the index of the inference that the reader marked as its
    #: first. None if no mark came before it.
    run_start: int | None = None
    #: Set on each of the `phases` of a run.
    phase: Phase | None = None
    #: Set on a prefill whose inputs follow each other, and so may be the pieces of one prompt.
    is_in_pieces: bool = False
    #: The means of ops that were timed apart from the latency, summed over the runs that have them.
    separate_pass: Totals = field(default_factory=Totals)
    #: Whether `separate_pass` has totals over an unknown number of inferences, and not means.
    is_pass_total: bool = False
    #: The device that the roots name, the most memory in use, and the tool's options in use.
    device: str | None = None
    peak_memory_bytes: int = 0
    options: frozenset[str] = frozenset()
    #: The id that both sides of a `record --against` share, and what `record` noted per capture.
    comparison: str | None = None
    recorded: dict[str, Recorded] = field(default_factory=dict)
    #: Set if all its captures are from one process that rotated its profile, and so are one run.
    rotated_by: str | None = None
    #: The clock frequency that its cycles were converted at, if that was assumed or inferred.
    estimated_at_mhz: float | None = None
    #: For each report that has one, the inferences a second that the tool measured.
    throughputs: list[float] = field(default_factory=list)

    hints = DEFAULT_HINTS  # no field, since hints are never stored
    #: The separate runs that `add_repeat` pooled in it, if any. They are not stored either.
    repeats = cast("Sequence[RunStats]", ())

    def clear(self) -> None:
        """Remove all inferences, and keep only what identifies the model."""
        self.sessions, self.steady, self.average, self.op_time_ns = [], [], Totals(), {}
        self.setups_ns, self.printed, self.one_token = [], [], []
        self.separate_pass, self.throughputs = Totals(), []

    def copy(self) -> Self:
        other = copy(self)
        other.clear()
        other.merge(self)
        return other

    def without_tables(self) -> Self:
        """Return a copy with only what the metrics count, which is quick to pickle."""
        sessions = [replace(session, first=[]) for session in self.sessions]
        bare = copy(self)
        bare.clear()
        bare.signature, bare.hints = frozenset(), DEFAULT_HINTS
        bare.sessions, bare.op_time_ns, bare.printed = sessions, self.op_time_ns, self.printed
        return bare

    def add(
        self,
        totals: Totals,
        capture: str,
        index: int,
        is_new: bool = False,
        shape: str = "",
        begins_run: bool = False,
    ) -> None:
        if totals.timing is not self.timing:
            self.timing = least_certain((self.timing, totals.timing))
        latencies_ns = [int(totals.latency_ns)]
        self._extend(Session(capture, is_new, latencies_ns, [index], [totals], [shape], begins_run))

    def add_basis(self, basis: Basis | None) -> None:
        """Record what an inference's duration measures, such as end-to-end time or only its ops.

        If the inferences differ in that, the run gets the least complete of their bases.
        """
        if basis and basis is not self.basis:
            self.basis = max(basis, self.basis or basis, key=list(Basis).index)

    def add_op_time(self, times_ns: dict[OpLabels, float]) -> None:
        for labels, time_ns in times_ns.items():
            self.op_time_ns[labels] = self.op_time_ns.get(labels, 0.0) + time_ns

    def merge(self, later: "RunStats") -> None:
        self.timing = least_certain((self.timing, later.timing))
        self.add_basis(later.basis)
        self.signature = self.signature or later.signature
        self.start_unix_ns = min(self.start_unix_ns, later.start_unix_ns)
        self.end_unix_ns = max(self.end_unix_ns, later.end_unix_ns)
        self.run = self.run if self.run == later.run else None
        self.rotated_by = self.rotated_by if self._shares_process(later) else None
        if self.attributes != later.attributes:
            both = self.attributes | later.attributes
            self.attributes = {
                k: v if self.attributes.get(k, v) == v else SEVERAL for k, v in both.items()
            }
        self.setups_ns += later.setups_ns
        self.printed += later.printed
        self.throughputs += later.throughputs
        self.steady += later.steady
        self.one_token += later.one_token
        for session in later.sessions:
            self._extend(session)
        if later.average.inferences:
            self.average = sum_totals([self.average, later.average])
        if later.separate_pass.inferences:
            self.add_separate_pass(later.separate_pass, later.is_pass_total)
        self.peak_memory_bytes = max(self.peak_memory_bytes, later.peak_memory_bytes)
        self.options |= later.options
        self.recorded = self.recorded | later.recorded
        self.add_op_time(later.op_time_ns)

    def add_separate_pass(self, totals: Totals, is_total: bool) -> None:
        self.separate_pass = sum_totals([self.separate_pass, totals])
        self.is_pass_total |= is_total

    def add_repeat(self, other: "RunStats") -> None:
        """Merge in another run of the same model, and keep each run's own figures in `repeats`.

        `diff` needs those to measure the noise between runs. A run of one inference is merged
        without being listed there, since some profilers write a file for each request.
        """
        is_run = other.inferences > 1 or other.kind is not Kind.LISTED
        if is_run and not self._shares_process(other):
            self.repeats = [*(self.repeats or [self._summed()])]
            for run in other.repeats or [other._summed()]:
                if earlier := next(filter(run._shares_process, self.repeats), None):
                    earlier.merge(run)
                else:
                    self.repeats.append(run)
        self.failed += other.failed
        self.merge(other)

    def _shares_process(self, other: "RunStats") -> bool:
        return self.rotated_by is not None and self.rotated_by == other.rotated_by

    def _summed(self) -> Self:
        """Return a copy with its inferences' op times summed into one table, to save memory."""
        summed = self.copy()
        summed.settle()
        for parts in filter(None, (summed.steady, summed.one_token)):
            parts[:] = [_sum_detailed(parts)]
        return summed

    def _sum_steady(self, phase: Phase, samples: Iterable[tuple[int, str]]) -> None:
        """Save memory by summing the op tables of a phase's inferences after the warm-up.

        The inference nearest to the typical latency keeps its own table, for the charts. `samples`
        are pairs of latency and input shape, from which that latency is computed.
        """
        if len(parts := self._steady_in(phase)) < 2:
            return
        latencies_ns = [time_ns for time_ns, shape in samples if phase_of(shape) is phase]
        kept = _nearest(parts, trimmed_mean(latencies_ns or [0]).value)
        if kept:
            parts.remove(kept)
        parts[:] = filter(None, (_sum_detailed(parts), kept))

    def _extend(self, later: Session) -> None:
        """Append a session's inferences, as a new session or as the continuation of the last."""
        sessions = self.sessions
        is_new = later.is_new or later.begins_run
        if is_new or not sessions or sessions[-1].capture != later.capture:
            if len(sessions) > 1:  # the first may yet prove to continue an earlier one
                self._settle(sessions[-1])
            sessions.append(Session(later.capture, is_new, begins_run=later.begins_run))
        session = sessions[-1]
        is_open = self.kind is Kind.LISTED and len(session.first) == len(session.indexes)
        room = MOST_WARM_UP - len(session.first) if is_open else 0
        session.latencies_ns += later.latencies_ns
        session.indexes += later.indexes
        session.inputs += later.inputs
        session.first += later.first[:room]
        self._keep(zip(later.first[room:], later.inputs[room:], strict=False))

    def _keep(self, inferences: Iterable[tuple[Totals, str]]) -> None:
        """Store the totals of inferences after the warm-up, and sum them once there are many."""
        for totals, shape in inferences:
            self._steady_in(phase_of(shape)).append(totals)
        for phase, parts in ((Phase.PREFILL, self.steady), (Phase.DECODE, self.one_token)):
            if is_worth_summing(parts):
                some = (
                    zip(_some(session.latencies_ns), _some(session.inputs), strict=False)
                    for session in _some(self.sessions)
                )
                self._sum_steady(phase, chain.from_iterable(some))

    def _steady_in(self, phase: Phase) -> list[Totals]:
        return self.one_token if phase is Phase.DECODE else self.steady

    def settle(self) -> None:
        """Decide now which inferences were warm-up, and drop the op tables of those."""
        for session in self.sessions:
            self._settle(session)

    def _settle(self, session: Session) -> None:
        self._keep(self._after_warm_up(session))
        session.first = []

    def _after_warm_up(self, session: Session) -> list[tuple[Totals, str]]:
        """Return the totals and input shapes of a session's first few inferences, less the warm-up.

        If only the warm-up has op times, the very first inference is returned, so that the run has
        some.
        """
        first = list(zip(session.first, session.inputs, strict=False))
        kept = first[self._warm_up(session) :] if first else []
        later = (*(totals for totals, _ in kept), *self.steady, *self.one_token)
        if any(totals.types for totals in later):
            return kept
        return first[:1] if first and first[0][0].types else kept

    def _warm_up(self, session: Session) -> int:
        """Return how many of a session's first inferences are warm-up.

        They are compared only with later inferences that have the same input shape.
        """
        if self.kind is not Kind.LISTED or self.phase:
            return 0
        shapes, latencies_ns = session.inputs, session.latencies_ns
        if len(set(shapes) - {""}) <= 1:
            return warm_up_count(latencies_ns)
        alike_ns = [
            ns for ns, shape in zip(latencies_ns, shapes, strict=True) if shape == shapes[0]
        ]
        leading = next(n for n, shape in enumerate(shapes) if shape != shapes[0])
        return min(warm_up_count(alike_ns), leading)

    @property
    def phases(self) -> list["RunStats"]:
        """A language model's prefill and decode as two separate runs. Other models have none."""
        if self.phase or self.kind is not Kind.LISTED or len(self.inputs) < 2:
            return []
        if not generates_tokens(shapes := [sample.input for sample in self.samples()]):
            return []
        phases = list(map(self._only, Phase))
        phases[0].is_in_pieces = (Phase.PREFILL,) * 2 in pairwise(map(phase_of, shapes))
        # An earlier release stored the ops of both phases as one sum.
        return phases if all(p.totals.inferences == p.inferences for p in phases) else []

    def _only(self, phase: Phase) -> "RunStats":
        part = replace(self, phase=phase)
        part.clear()
        part.hints, part.steady = self.hints, [*self._steady_in(phase)]
        part.repeats = [one for run in self.repeats for one in run.phases if one.phase is phase]
        for session in self.sessions:
            first = self._after_warm_up(session)
            part.steady += (totals for totals, shape in first if phase_of(shape) is phase)
            steady = range(self._warm_up(session), len(session.indexes))
            if rows := [n for n in steady if phase_of(session.inputs[n]) is phase]:
                part.sessions.append(
                    replace(
                        session,
                        latencies_ns=[session.latencies_ns[n] for n in rows],
                        indexes=[session.indexes[n] for n in rows],
                        inputs=[session.inputs[n] for n in rows],
                        first=[],
                    )
                )
        return part

    @property
    def run_count(self) -> int:
        """How many separate runs were combined into these stats."""
        if self.rotated_by or any(run.rotated_by for run in self.repeats):
            return len(self.repeats) or 1
        return 1 + sum(b.begins_run or a.capture != b.capture for a, b in pairwise(self.sessions))

    @property
    def configuration(self) -> frozenset[tuple[str, str]]:
        """How `record` ran a model file: the runtime's version, device, threads and shapes."""
        attributes = self.attributes if attr.RUNTIME_THREADS in self.attributes else {}
        return frozenset(item for item in attributes.items() if item[0].startswith("npu."))

    @property
    def is_whole(self) -> bool:
        """Whether its durations cover all the work of its inferences, so that ops have shares."""
        return self.basis not in (Basis.LAUNCH, Basis.FRAGMENT)

    @property
    def has_latency(self) -> bool:
        return self.is_whole and self.kind in (Kind.LISTED, Kind.AVERAGED) and not self.is_total

    @property
    def has_detail(self) -> bool:
        """Whether the capture says where time went within an inference."""
        totals = self.totals
        return bool(totals.ops or totals.types or len(totals.levels) > 1)

    @property
    def is_measured(self) -> bool:
        """Whether its times were measured on the device, at a known clock."""
        return self.timing is not Timing.ESTIMATED and self.basis is not Basis.OFF_DEVICE

    @property
    def captures(self) -> list[str]:
        return list(dict.fromkeys(session.capture for session in self.sessions))

    @property
    def inferences(self) -> int:
        return sum(len(session.indexes) for session in self.sessions)

    @property
    def failures(self) -> int:
        """How many of this model's inferences failed.

        Failed inferences are normally counted on a successful run. In a run of kind `FAILED`, all
        are.
        """
        return self.inferences if self.kind is Kind.FAILED else self.failed

    @property
    def all_latencies_ns(self) -> list[int]:
        return [time_ns for session in self.sessions for time_ns in session.latencies_ns]

    @property
    def warm_ups_ns(self) -> list[list[int]]:
        """The warm-up's latencies, for each session that has a warm-up."""
        return [s.latencies_ns[:count] for s in self.sessions if (count := self._warm_up(s))]

    @property
    def latencies_ns(self) -> list[int]:
        """The latencies after the warm-up."""
        return [time_ns for s in self.sessions for time_ns in s.latencies_ns[self._warm_up(s) :]]

    @property
    def unprofiled_ns(self) -> list[int]:
        """The latencies that `record` measured without the profiler, if every capture has some."""
        each = [recorded.unprofiled_ns for recorded in self.recorded.values()]
        is_whole = all(each) and len(each) == len(self.captures) and not self.phase
        return [time_ns for latencies_ns in each for time_ns in latencies_ns] if is_whole else []

    def samples(self) -> list[Sample]:
        """Return the inferences after the warm-up."""
        return [
            Sample(s.latencies_ns[n], s.capture, s.indexes[n], s.inputs[n])
            for s in self.sessions
            for n in range(self._warm_up(s), len(s.indexes))
        ]

    @property
    def inputs(self) -> set[str]:
        return {shape for session in self.sessions for shape in session.inputs}

    @property
    def latencies_by_input(self) -> dict[str, list[int]]:
        """The latencies after the warm-up, for each input shape that is known."""
        return grouped((one.input, one.latency_ns) for one in self.samples() if one.input)

    @property
    def printed_stats(self) -> PrintedStats | None:
        return PrintedStats.pooled(self.printed) if self.printed else None

    @property
    def latency(self) -> Latency | None:
        return (
            Latency.of(self.latencies_ns) if self.kind is Kind.LISTED and self.has_latency else None
        )

    @property
    def typical(self) -> Mean:
        if self.kind is Kind.LISTED:
            return trimmed_mean(self.latencies_ns)
        totals, printed = self.totals, self.printed_stats
        mean_ns = totals.latency_ns / totals.inferences
        if printed and printed.inferences and printed.stdev_ns is not None:
            return Mean(mean_ns, printed.stdev_ns**2 / printed.inferences, printed.inferences)
        return Mean(mean_ns, 0, 1)

    @property
    def typical_ns(self) -> int:
        return round(self.typical.value)

    @property
    def uses_average(self) -> bool:
        """Whether its ops' times are the profiler's averages, not those of single inferences."""
        return self.has_fuller_average or bool(self.separate_pass.inferences)

    @property
    def has_fuller_average(self) -> bool:
        """Whether to take op times from the profiler's averages, not from the listed inferences.

        That is so if those averages cover at least as many inferences as the capture lists.
        """
        is_counted = all(report.inferences for report in self.printed)
        return is_counted and self.average.inferences >= self.inferences

    @property
    def totals(self) -> Totals:
        """The times by level, core, op type and op, summed over all inferences after the warm-up.

        If the ops were timed in a separate profiling pass, their times are scaled to the same
        number of inferences.
        """
        totals, separate = self.inference_totals, self.separate_pass
        if not separate.inferences or self.is_pass_total:
            return totals
        factor = totals.inferences / separate.inferences
        ops, types = separate.ops.scaled(factor), separate.types.scaled(factor)
        work = separate.work and replace(separate.work, ops=separate.work.ops.scaled(factor))
        return replace(totals, ops=ops, types=types, devices=separate.devices, work=work)

    @property
    def inference_totals(self) -> Totals:
        if self.has_fuller_average:
            return self.average
        first = (totals for session in self.sessions for totals, _ in self._after_warm_up(session))
        return _sum_detailed([*self.steady, *self.one_token, *first])

    @property
    def typical_inference(self) -> Totals | None:
        """The inference nearest to the typical latency, among those whose ops were kept."""
        if self.kind is not Kind.LISTED or self.has_fuller_average:
            return None
        first = (totals for session in self.sessions for totals, _ in self._after_warm_up(session))
        nearest = _nearest([*first, *self.steady, *self.one_token], self.typical.value)
        return nearest if nearest and nearest.latency_ns in self.latencies_ns else None

    def to_bytes(self) -> bytes:
        """Serialise for the history. This is a stored format, so any new field needs a default."""
        samples = [(sample.latency_ns, sample.input) for sample in self.samples()]
        for phase in Phase:
            self._sum_steady(phase, samples)
        return dumps(replace(self, steady=_without_repeats(self.steady)))

    @staticmethod
    def from_bytes(
        data: bytes, hints_for: Callable[[str], FormatHints] | None = None
    ) -> "RunStats":
        stats = loads(data, RunStats)
        stats.steady = _with_repeats(stats.steady)
        stats.hints = hints_for(stats.format) if hints_for else DEFAULT_HINTS
        return stats


def _nearest(parts: Sequence[Totals], latency_ns: float) -> Totals | None:
    """Return the single inference that is nearest to a latency, preferring those with ops."""
    detailed = [totals for totals in parts if totals.types] or parts
    single = (totals for totals in reversed(detailed) if totals.inferences == 1)
    return min(single, key=lambda totals: abs(totals.latency_ns - latency_ns), default=None)


def _without_repeats(parts: list[Totals]) -> list[Totals]:
    """Shorten the stored form of a run's totals, which are a sum and one typical inference.

    If both have the same ops, the second one's op names and traits are left out.
    """
    if len(parts) != 2:
        return parts
    summed, ops = parts[0].ops, parts[1].ops
    if [*ops.keys, *ops.traits] != [*summed.keys, *summed.traits]:
        return parts
    return [parts[0], replace(parts[1], ops=replace(ops, keys=(), traits=()))]


def _with_repeats(parts: list[Totals]) -> list[Totals]:
    """Undo `_without_repeats`."""
    if len(parts) == 2 and parts[1].ops.timings and not parts[1].ops.keys:
        parts[1].ops.keys, parts[1].ops.traits = parts[0].ops.keys, parts[0].ops.traits
    return parts


def _some(items: list[_Item]) -> list[_Item]:
    """Return a few dozen items, evenly spread."""
    return items[:: len(items) // 32 + 1]


def _sum_detailed(parts: list[Totals]) -> Totals:
    """Sum the inferences that have ops, or all of them if none has.

    A capture may list the ops of only some inferences. Counting the rest would lower the ops'
    means.
    """
    return sum_totals([totals for totals in parts if totals.types] or parts)
