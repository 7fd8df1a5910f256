"""Find the application's call that each inference belongs to.

A wrong parent is worse than none, so an inference that two calls could claim gets neither.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from math import inf

from nputrace._config import Settings
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.traces import ModelCall, PlacedTrace


class _ThreadCalls:
    """The calls of one thread, in the order of their starts."""

    def __init__(self, calls: list[ModelCall]) -> None:
        self.calls = calls
        self.starts_ns = [call.start_unix_ns for call in calls]
        following = zip(calls, [*self.starts_ns[1:], inf], strict=True)
        self.ends_ns = [call.end_unix_ns or next_ns for call, next_ns in following]
        self._latest_ends_ns = list(accumulate(self.ends_ns, max))

    def containing(self, start_ns: int, end_ns: int) -> Iterator[ModelCall]:
        for n in reversed(range(bisect_right(self.starts_ns, start_ns))):
            if self._latest_ends_ns[n] < end_ns:
                return
            if self.ends_ns[n] >= end_ns:
                yield self.calls[n]


_Threads = dict[object, _ThreadCalls]


def with_callers(
    traces: Iterable[PlacedTrace], settings: Settings, diagnostics: Diagnostics
) -> Iterator[PlacedTrace]:
    """Give each trace the span of its call, or else that of the whole capture."""
    by_thread: dict[object, list[ModelCall]] = defaultdict(list)
    for listed in settings.calls:
        by_thread[listed.thread].append(listed)
    threads = {thread: _ThreadCalls(calls) for thread, calls in by_thread.items()}
    if len(settings.calls) > 1:
        traces = _fitted(iter(traces), threads, diagnostics)
    call = None
    for trace in traces:
        if threads and not trace.part:  # parts follow their inference
            call = _call_of(trace, threads, settings.calls) if trace.is_inference else None
        trace.caller = trace.caller or (call.caller if call else settings.caller)
        yield trace


def _call_of(trace: PlacedTrace, threads: _Threads, calls: Sequence[ModelCall]) -> ModelCall | None:
    thread, start_ns = trace.about.get(attr.THREAD_ID), _unix_start_ns(trace)
    if start_ns is None:
        # Inferences that name their threads may serve many calls, which `_fitted` tells apart.
        return calls[-1] if thread is None or len(calls) == 1 else None
    times_ns = start_ns, start_ns + trace.tree.durations_ns[0]
    names = threads if thread is None else threads.keys() & {thread, None}
    found = [call for name in names for call in threads[name].containing(*times_ns)]
    if len(found) > 1:  # asynchronous calls overlap, but one may have exactly these times
        found = [call for call in found if (call.start_unix_ns, call.end_unix_ns) == times_ns]
    return found[0] if len(found) == 1 else None


def _fitted(
    traces: Iterator[PlacedTrace], threads: _Threads, diagnostics: Diagnostics
) -> Iterator[PlacedTrace]:
    """Match each inference to one of the application's calls, for a capture without Unix time.

    Each thread's nth inference goes with its nth call. All traces are then shifted in time
    together, so that the inferences lie inside their calls.
    """
    held: list[PlacedTrace] = []
    inferences: dict[object, list[PlacedTrace]] = defaultdict(list)
    for trace in traces:
        held.append(trace)
        if not trace.is_inference:
            continue
        if (thread := trace.about.get(attr.THREAD_ID)) is None or _unix_start_ns(trace):
            yield from chain(held, traces)
            return
        inferences[thread].append(trace)
        if thread not in threads or len(inferences[thread]) > len(threads[thread].calls):
            break
    else:
        if (shift_ns := _shift_ns(inferences, threads)) is not None:
            for name, own in inferences.items():
                for trace, call in zip(own, threads[name].calls, strict=True):
                    trace.caller = call.caller
            yield from (replace(t, start_unix_ns=t.start_unix_ns + shift_ns) for t in held)
            return
    cause = "the capture has no Unix times, and its inferences do not match its sidecar's calls"
    diagnostics.warn(Code.SIDECAR, cause, "none has a parent; add clock_zero_unix_ns")
    yield from chain(held, traces)


def _shift_ns(inferences: dict[object, list[PlacedTrace]], threads: _Threads) -> int | None:
    """Return the least shift in time that puts each thread's nth inference inside its nth call."""
    least, most = [], []
    for thread, own in inferences.items():
        calls = threads[thread]
        if len(own) != len(calls.calls):
            return None
        for trace, start_ns, end_ns in zip(own, calls.starts_ns, calls.ends_ns, strict=True):
            least.append(start_ns - trace.start_unix_ns)
            most.append(end_ns - trace.start_unix_ns - trace.tree.durations_ns[0])
    return max(least, default=0) if max(least, default=0) <= min(most, default=0) else None


def _unix_start_ns(trace: PlacedTrace) -> int | None:
    """Return when the trace began, if the capture says so in Unix time."""
    about = trace.about
    if isinstance(original_ns := about.get(attr.ORIGINAL_START), int):
        return original_ns
    return trace.start_unix_ns if about[attr.TIME_SOURCE] == "capture" else None
