"""The verdict on sides that took turns, from stored captures and sidecars with invented times."""

import json
import random

import pytest

from tests.analysis.support import command, comparisons, summaries
from tests.support import onnxruntime
from tests.support.files import write_tree


def stored(directory, factor, name="first", rounds=6, waits=False):
    """The machine's speed differs fivefold between pairs, and the profiled runs do not differ."""
    chance, files = random.Random(0), {}
    for number in range(1, rounds + 1):
        speeds = [chance.uniform(1, 5) * number for _ in range(20)]
        for side, work in (("base", 1), ("new", factor)):
            waits_ns = [9_000_000 * (waits and side == "new")] * len(speeds)
            own_ns = [round(1e6 * work * speed * chance.gauss(1, 0.01)) for speed in speeds]
            attributes = {
                "npu.comparison.id": name,
                "npu.comparison.round": number,
                "npu.run.unprofiled_ns": list(map(sum, zip(own_ns, waits_ns, strict=True))),
                "npu.run.waited_ns": waits_ns,
            }
            path = f"{side}/{name}/{number}.json"
            files[path] = onnxruntime.profile()
            files[f"{path}.nputrace.json"] = json.dumps({"model": side, "attributes": attributes})
    write_tree(directory, files)
    return directory / "base", directory / "new"


@pytest.mark.parametrize(
    ("factor", "status", "outcome"),
    [
        (1, "same", "passed"),
        (1.02, "slower", "passed"),
        (1.12, "slower", "failed"),
        (0.9, "faster", "passed"),
    ],
)
def test_pairs_cancel_the_machine(tmp_path, factor, status, outcome):
    [found] = comparisons(*stored(tmp_path, factor), "--fail-above", 5)
    assert (found["status"], found["gates"][0]["outcome"]) == (status, outcome)
    assert found["interval"][0] < factor - 1 < found["interval"][1] < factor - 0.99
    assert (found["pairing"]["pairs"], found["attributes"]) == (120, [])


def test_a_wait_for_a_core_is_left_out_and_the_verdict_says_so(tmp_path):
    done = command("diff", *stored(tmp_path, 1, waits=True), "--fail-above", 5)
    assert done.exit_code == 0
    assert "The verdict uses 120 pairs without the profiler" in done.stdout
    assert "That leaves out waits for a busy core" in done.stdout
    assert "With the profiler, as in the tables: from 100.00 µs to 100.00 µs" in done.stdout


def test_a_summary_tells_of_a_busy_machine(tmp_path):
    base, new = stored(tmp_path, 1, rounds=1, waits=True)
    assert "The machine was busy" in command("summary", new).stdout
    assert "The machine was busy" not in command("summary", base).stdout


def test_two_recordings_in_one_directory_are_judged_apart(tmp_path):
    stored(tmp_path, 1.12)
    found = comparisons(*stored(tmp_path, 1, name="second"))
    assert [round(one["change"], 2) for one in found] == [0.12, 0]
    overview = command("diff", tmp_path / "base", tmp_path / "new").stdout.split("\n\n")[0]
    assert "100.00 µs" not in overview  # the profiled latency, which did not change


def test_sides_of_different_recordings_are_not_paired(tmp_path):
    (base, _), (_, new) = stored(tmp_path / "a", 1), stored(tmp_path / "b", 2, name="second")
    [found] = comparisons(base, new)
    assert (found["pairing"], found["change"]) == (None, 0)
    assert "The verdict uses the profiled latency" in command("diff", base, new).stdout


def test_a_round_that_one_side_lacks_is_left_out(tmp_path):
    base, new = stored(tmp_path, 1.12)
    (base / "first/1.json").unlink()
    [found] = comparisons(base, new)
    assert found["pairing"]["rounds"] == pytest.approx([0.12] * 5, abs=0.02)


def test_a_budget_applies_without_the_profiler(tmp_path):
    done = command("summary", stored(tmp_path, 1, rounds=1)[0], "--budget-ms", 1)
    assert done.exit_code == 3
    assert "Over budget: the typical latency without the profiler" in done.stdout


def recordings(directory, *each):
    """Write one capture for each set of attributes. The nth has inferences of n * 100 µs."""
    files = {}
    for number, attributes in enumerate(each, 1):
        runs = (onnxruntime.run(start, length=100 * number) for start in (1000, 2000, 3000))
        files[f"{number}.json"] = onnxruntime.profile(*(event for run in runs for event in run))
        files[f"{number}.nputrace.json"] = json.dumps({"model": "m", "attributes": attributes})
    return write_tree(directory, files)


@pytest.mark.parametrize(("processes", "runs"), [("aaa", 1), ("abab", 2), ("aab", 2), ("abc", 3)])
def test_the_rotated_captures_of_one_process_are_one_run(tmp_path, processes, runs):
    side = recordings(tmp_path, *({"npu.run.process": name} for name in processes))
    [found] = comparisons(side, side)
    assert (found["new"]["runs"], found["new"]["inferences"]) == (runs, 3 * len(processes))
    assert [one["runs"] for one in summaries(side, "--model", "m")] == [runs]


@pytest.mark.parametrize("name", ["npu.runtime.threads", "npu.runtime.device", "npu.input_shapes"])
def test_a_model_that_ran_differently_is_compared_with_its_like(tmp_path, name):
    one, other = ({"npu.runtime.threads": 1, name: value} for value in (1, 2))
    base = recordings(tmp_path / "base", one, other)
    found = comparisons(base, recordings(tmp_path / "new", other, one))
    assert [(each["change"], each["attributes"]) for each in found] == [(1, []), (-0.5, [])]
    done = command("diff", base, recordings(tmp_path / "alone", one), "--board", "b")
    assert (done.exit_code, "its ops, input, threads or basis differ" in done.stderr) == (1, True)
