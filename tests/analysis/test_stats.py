"""Everything that shows a run's figures has them from one `RunStats`, however the run was read."""

import json
import logging
import pickle
from dataclasses import asdict, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nputrace._analysis.inference.attribution import Times
from nputrace._analysis.inference.totals import SumTable
from nputrace._analysis.runs.collector import Collector
from nputrace._analysis.runs.grouping import RunPool, merge_runs
from nputrace._analysis.runs.stats import RunStats
from nputrace._analysis.runs.summary import summarise
from nputrace._formats.registry import hints_for
from nputrace._model.records import Tier, Timing
from tests.analysis.support import command, comparisons, op, profile, run_of, summaries, traces
from tests.daemon.test_metrics import metered
from tests.support.files import write_tree
from tests.support.samples import SAMPLES
from tests.support.trees import span


@pytest.mark.parametrize("name", SAMPLES)
def test_summary_diff_metrics_state_and_log_line_agree(lab, name, caplog):
    points = metered(lab)
    for path, content in SAMPLES[name](7).items():
        lab.write(path, content, "wb" if isinstance(content, bytes) else "w")
    with caplog.at_level(logging.INFO):
        lab.pass_time(60, tick=10)
    printed = summaries(lab.inbox)
    count = sum(one["inferences"] for one in printed if one["kind"] != "totals")
    assert f", {count} inference" in caplog.text
    assert f", {count} inference" in command("convert", lab.inbox, "-o", "-").stderr

    listed = [one for one in printed if one["kind"] == "listed"]
    histograms = points("npu.inference.duration").values()
    assert sum(one.count for one in histograms) == sum(one["inferences"] for one in listed)
    steady_ns = sum(one["latency"]["mean_ns"] * one["latency"]["inferences"] for one in listed)
    all_ns = steady_ns + sum(sum(one["warm_up_ns"]) for one in listed)
    assert sum(one.sum for one in histograms) * 1e9 == pytest.approx(all_ns, abs=count)

    [first, *_] = listed or printed
    [compared, *_] = comparisons(lab.inbox, lab.inbox)
    assert compared["new"]["latency"] == first["latency"]
    [on_page] = lab.state.history.captures()
    stored = map(summarise, lab.state.history.capture_stats(on_page.number))
    assert (on_page.inferences, on_page.typical_ns) == (count, compared["new"]["typical_ns"])
    assert [json.loads(json.dumps(asdict(one))) | {"captures": []} for one in stored] == [
        one | {"captures": []} for one in printed
    ]


def test_op_time_is_the_breakdown_and_the_warm_up():
    run = profile(*(run_of(op("Conv", ns), op("Add", 5)) for ns in (90, 10, 12, 11)))
    by_type = {labels.type: time_ns for labels, time_ns in run.op_time_ns.items()}
    assert by_type == {"Conv": 123, "Add": 20}
    assert [one.own_ns for one in summarise(run).breakdown.op_types] == [11, 5]


LOAD = span(5, tier=Tier.SETUP)
STEPS = st.one_of(
    st.just(LOAD),
    st.sampled_from([10, 11, 12, 90]).map(lambda ns: run_of(op("a", ns), op("b", 3), op("c", 1))),
    st.sampled_from([10, 90]).map(lambda ns: run_of(op("a", ns), op("b", 3), op("d", 2))),
    st.just(run_of(op("other", 500))),
)


def summarised(runs):
    (pool := RunPool()).add(runs)
    found = [asdict(summarise(run)) for run in pool.runs()]
    for one in found:
        for table in ("ops", "op_types"):
            one["breakdown"][table].sort(key=lambda row: row["name"])
    return found


@pytest.mark.slow
@given(st.lists(st.tuples(STEPS, st.booleans()), min_size=1, max_size=25))
def test_chunks_that_were_stored_and_merged_give_what_one_read_gives(steps):
    whole, chunked, merged = Collector("run.log"), Collector("run.log"), []
    for trace, (_, ends_chunk) in zip(traces(*(root for root, _ in steps)), steps, strict=True):
        whole.add(trace)
        chunked.add(trace)
        if ends_chunk:
            merged = [RunStats.from_bytes(run.to_bytes()) for run in merged]
            merge_runs(merged, pickle.loads(pickle.dumps(chunked.take(final=False))))
    merge_runs(merged, chunked.take())
    assert summarised(merged) == summarised(whole.runs())


def test_a_later_read_of_a_log_has_no_warm_up_of_its_own():
    every, merged = traces(*(run_of(op("a", 10 + n % 2)) for n in range(140))), []
    for read in (every[:2], every[2:100], every[100:]):
        collector = Collector("run.log")
        for trace in read:
            collector.add(trace)
        merge_runs(merged, collector.take())
    [run] = merged
    assert (run.warm_ups_ns, run.totals.inferences, run.totals.latency_ns) == ([[10]], 139, 1460)


def test_stored_runs_get_their_formats_hints_back():
    stored = profile(run_of(op("a", 1)), format="xcore").to_bytes()
    assert RunStats.from_bytes(stored, hints_for).hints is hints_for("xcore")


def test_adding_up_lengths_gives_what_intervals_give(tmp_path, monkeypatch):
    for name, sample in SAMPLES.items():
        write_tree(tmp_path / name, sample(7))
    by_lengths, sequential, initialise = summaries(tmp_path), [], Times.__init__

    def by_intervals(times, tree):
        initialise(times, tree)
        sequential.append(times.is_sequential)
        suspects = frozenset(range(1, len(tree)))
        times.is_sequential, times.tree = False, replace(tree, overruns=suspects)

    monkeypatch.setattr(Times, "__init__", by_intervals)
    assert summaries(tmp_path) == by_lengths
    assert any(sequential)


def test_absurd_figures_can_be_stored():
    year_ns = 365 * 86_400 * 10**9
    average = op("a", year_ns, timing=Timing.AVERAGED)
    average.attributes = {"npu.calls": 10**30}
    run = profile(*[run_of(average)] * 700)
    stored = summarise(RunStats.from_bytes(run.to_bytes()))
    assert stored.breakdown.op_types[0].own_ns == pytest.approx(year_ns)


def test_each_op_keeps_its_best_time_unless_older_stored_inferences_lack_it():
    run = profile(*(run_of(op("a", a), op("b", b)) for a, b in ((12, 5), (10, 7), (11, 6))))
    assert [figure.best_ns for figure in run.totals.ops.figures().values()] == [10, 5]
    older = RunStats.from_bytes(run.to_bytes().replace(b'"best_ns"', b'"unused"'))
    run.merge(older)
    assert [figure.best_ns for figure in run.totals.ops.figures().values()] == [None, None]


def test_pooled_runs_keep_their_own_figures_but_lone_inferences_are_no_runs():
    def repeats(*runs):
        first, *others = (profile(*(run_of(op("a", ns)) for ns in run)) for run in runs)
        for other in others:
            first.add_repeat(other)
        return [run.typical_ns for run in first.repeats]

    assert repeats([10, 10], [20, 20], [30, 30]) == [10, 20, 30]
    assert repeats([10], [20], [30]) == []


def test_tables_that_are_pickled_apart_share_their_keys_again():
    tables = [SumTable(["Conv", "Relu"], [Timing.MEASURED] * 2, {"own_ns": [n, 2]}) for n in (1, 3)]
    first, second = (pickle.loads(pickle.dumps(table)) for table in tables)
    assert [first, second] == tables
    assert first.keys is second.keys
