"""Build the spans inside an inference: host calls, and below them streams, cores and ops."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from operator import add
from typing import NamedTuple

from nputrace._formats.ascend.capture import PREFIX, HostCall, Launches
from nputrace._formats.ascend.runs import Task, TaskRuns, grouped
from nputrace._formats.common.names import call_name
from nputrace._formats.common.nesting import extent_ns, nest_by_time
from nputrace._input.values import typed
from nputrace._model import attributes as attr
from nputrace._model.records import Op, RawSpan, Schedule, Tier, Timing, Value, shared_op
from nputrace._model.trees import Tree, leaves

_AI_CORES = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AI", "KERNEL_AICORE", "KERNEL_AIVEC", "KERNEL_MIX")
_AI_CPU = ("AI_CPU", "KERNEL_AICPU")


class _Place(NamedTuple):
    """The stream, core and device on which an op ran. Each is None if it is unknown."""

    stream: Op | None
    core: Op | None
    device: str | None
    lacks_start: bool


class RunSpans:
    """Turns runs of the given tasks, and the host calls around them, into nested spans."""

    def __init__(self, tasks: list[Task], timing: Timing = Timing.MEASURED) -> None:
        self._timing = timing
        self._several_devices = len({task.device for task in tasks} - {None}) > 1
        numbers: dict[_Place, int] = {}
        self._place_of = [numbers.setdefault(self._place(task), len(numbers)) for task in tasks]
        self._places = list(numbers)
        self._ops = list(map(self._op, tasks))
        self._calls: dict[HostCall, RawSpan] = {}
        self._launches: Launches | None = None

    def begin_record(self, launches: Launches | None = None) -> None:
        """Forget the previous record's host calls, before building the spans of the next.

        If `launches` is given, each op's span will link to the host call that launched the op.
        """
        self._calls, self._launches = {}, launches

    def host_calls(self, calls: Iterable[HostCall], schedule: Schedule) -> list[RawSpan]:
        """Return spans for host calls, nested by time, with a track for each thread.

        Call this before building the ops' spans, so that those can link to the calls.
        """
        threads: dict[str | None, list[RawSpan]] = defaultdict(list)
        for call in calls:
            lane = f"host thread {call.thread}" if call.thread else "host"
            threads[call.thread].append(self._call(call, lane, schedule))
        return [span for spans in threads.values() for span in nest_by_time(spans)]

    def levels(self, calls: list[HostCall], runs: TaskRuns) -> list[RawSpan]:
        """Return spans for host calls, nested by time, with the ops' spans inside them.

        Each op goes under the innermost call that contains it in time, or else beside the calls.
        """
        outermost = nest_by_time(self._call(call, None, Schedule.QUEUED) for call in calls)
        return self._fill(outermost, runs)

    def _fill(self, levels: Sequence[RawSpan], runs: TaskRuns) -> list[RawSpan]:
        if not (levels and runs.starts_ns and (work := runs.extent_ns())):
            return [*levels, *self.device_work(runs)]
        starts_ns, ends_ns = zip(*map(extent_ns, levels), strict=True)

        def containing(start_ns: int, end_ns: int) -> int:
            number = bisect_right(starts_ns, start_ns) - 1
            return number if number >= 0 and end_ns <= ends_ns[number] else -1

        shares: dict[int, Sequence[int]] = {containing(*work): range(len(runs))}
        if -1 in shares:
            ends = map(add, runs.starts_ns, runs.durations_ns)
            shares = grouped(map(containing, runs.starts_ns, ends))
        beside = self.device_work(runs.take(shares.pop(-1))) if -1 in shares else []
        for number, rows in shares.items():
            levels[number].children = self._fill(list(levels[number].children), runs.take(rows))
        return [*levels, *beside]

    def device_work(self, runs: TaskRuns) -> list[RawSpan]:
        """Return a span for each stream, with its cores and their ops below it."""
        if (starts_ns := runs.starts_ns) and starts_ns != sorted(starts_ns):
            runs = runs.take(sorted(range(len(runs)), key=starts_ns.__getitem__))
        places = list(map(self._place_of.__getitem__, runs.tasks))
        timed = starts_ns and not any(self._places[number].lacks_start for number in set(places))
        shares = grouped(places).items() if timed else self._unbroken(places)
        streams: dict[tuple[Op | None, str | None], list[RawSpan | Tree]] = defaultdict(list)
        for number, rows in shares:
            stream, core, device, lacks_start = self._places[number]
            ops = self._leaves(runs.take(rows), lacks_start)
            streams[stream, device].append(RawSpan(core, None, children=ops) if core else ops)
        spans = []
        for (stream, _), members in streams.items():
            only = members[0] if len(members) == 1 else None
            if stream and isinstance(only, Tree):
                spans.append(RawSpan(stream, None, children=only))
                continue
            inner = [*chain.from_iterable(m if isinstance(m, Tree) else [m] for m in members)]
            spans += [RawSpan(stream, None, children=inner)] if stream else inner
        return spans

    def _unbroken(self, places: list[int]) -> Iterable[tuple[int, Sequence[int]]]:
        """Group the rows of each stream into stretches of consecutive ops on the same core.

        `places` has each row's place number. Ops without start times are laid end to end, so
        gathering all of a core's ops in one group would change their order.
        """
        for rows in grouped(self._places[number].stream for number in places).values():
            for number, run in groupby(rows, places.__getitem__):
                yield number, list(run)

    def _leaves(self, runs: TaskRuns, lacks_start: bool) -> Tree:
        ops = list(map(self._ops.__getitem__, runs.tasks))
        starts_ns = None if lacks_start else runs.starts_ns
        tree = leaves(ops, runs.durations_ns, starts_ns, runs.counters)
        if self._launches and runs.starts_ns:
            calls = map(self._launches.find, runs.starts_ns, runs.durations_ns)
            spans = (self._calls.get(call) if call else None for call in calls)
            tree.outside_launchers = {row: span for row, span in enumerate(spans, 1) if span}
        return tree

    def _lane(self, task: Task, ending: str = "") -> str:
        device = f"NPU {task.device}" if self._several_devices and task.device else ""
        return " ".join(filter(None, (device, _stream_name(task), ending)))

    def _place(self, task: Task) -> _Place:
        stream = core = None
        if name := _stream_name(task):
            labels = {
                attr.DEVICE: task.device,
                attr.SUBGRAPH_ID: "-".join(filter(None, (task.model_id, task.stream))),
                f"{PREFIX}.model_name": task.model,
            }
            attributes = {name: value for name, value in labels.items() if value} | _ids(task)
            # The ops of an average are totals, which say nothing about what ran beside what.
            schedule = Schedule.PARALLEL if self._timing is Timing.MEASURED else Schedule.SEQUENTIAL
            stream = shared_op(
                name, Tier.SUBGRAPH, lane=self._lane(task), schedule=schedule, attributes=attributes
            )
        if task.core:
            lane = self._lane(task, task.core)
            core = shared_op(task.core, Tier.CORE, lane=lane, attributes={attr.CORE_ID: task.core})
        return _Place(stream, core, task.device, task.placed)

    def _op(self, task: Task) -> Op:
        labels = {attr.OP_NAME: task.name, attr.OP_TYPE: task.kind, attr.DEVICE: task.device}
        constant: dict[str, Value] = {name: value for name, value in labels.items() if value}
        if task.core and task.core.startswith(_AI_CORES + _AI_CPU):
            constant[attr.OP_FALLBACK] = task.core.startswith(_AI_CPU)
        return shared_op(
            task.span_name,
            Tier.OP,
            self._timing,
            lane=None if task.core else self._lane(task, "ops"),
            attributes=constant | task.details,
        )

    def _call(self, call: HostCall, lane: str | None, schedule: Schedule) -> RawSpan:
        name = call_name(call.name)
        constant = {f"{PREFIX}.call": call.name} if name != call.name else None
        op = shared_op(name, Tier.LEVEL, lane=lane, schedule=schedule, attributes=constant)
        span = self._calls[call] = RawSpan(op, call.duration_ns, call.start_ns, (), call.attributes)
        if call.thread:
            span.annotate({f"{PREFIX}.thread_id": typed(call.thread)})
        return span


def _stream_name(task: Task) -> str | None:
    if task.stream:
        return f"stream {task.stream}"
    return task.model or (task.model_id and f"model {task.model_id}")


def _ids(task: Task) -> dict[str, Value]:
    ids = {f"{PREFIX}.model_id": task.model_id, f"{PREFIX}.stream_id": task.stream}
    return {name: typed(value) for name, value in ids.items() if value}


def call_totals(rows: list[Task]) -> list[RawSpan]:
    """Return spans for the total time of each host API function, grouped by software layer.

    The layers, such as ACL and the runtime below it, time the same work, so their spans are
    parallel.
    """
    layers: dict[str, list[RawSpan]] = defaultdict(list)
    for row in rows:
        op = shared_op(call_name(row.name), Tier.LEVEL, Timing.AVERAGED)
        layer = str(row.counters.get(f"{PREFIX}.level", "runtime"))
        layers[layer].append(RawSpan(op, row.duration_ns, attributes=_ids(row) | row.counters))
    return [
        RawSpan(
            shared_op(name, Tier.LEVEL, lane=name, schedule=Schedule.PARALLEL), None, None, spans
        )
        for name, spans in layers.items()
    ]
