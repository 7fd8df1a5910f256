"""A run that does less of the work is quicker, and must not pass a gate for that."""

import pytest

from tests.analysis.support import command, comparisons, picked, summaries
from tests.support import onnxruntime as ort
from tests.support import openvino, tensorrt
from tests.support.files import write_tree

GRAPH = ("Gather", *["MatMul"] * 19)


def profile(*inferences):
    """Each inference is its tokens and the op types that it ran. An op takes 9 µs and 1 a token."""
    events, start = [], 1000
    for tokens, kinds in inferences:
        each = 9 + tokens
        for n, kind in enumerate(kinds):
            about = {"op_name": kind, "provider": ort.CPU, "node_index": str(n)}
            about["input_type_shape"] = [{"int64": [1, tokens]}]
            events.append(ort.event(f"n{n}_kernel_time", start + n * each, each, "Node", **about))
        events.append(ort.event("model_run", start, each * len(kinds)))
        start += each * len(kinds) + 100
    return ort.profile(*events)


def prompts(*lengths, graph=GRAPH):
    return [(tokens, graph) for tokens in lengths]


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    branching, tokens = ("If", *GRAPH), [1] * 20
    files = {
        "base": profile(*prompts(*[32] * 30)),
        "failing": profile(*prompts(32, 32), *prompts(*[32] * 28, graph=GRAPH[:3])),
        "dead": profile(*prompts(*[32] * 30, graph=GRAPH[:3])),
        "branching": profile(*prompts(32, graph=branching), *prompts(32, graph=branching[:3])),
        "shorter": profile(*prompts(*[8] * 30)),
        "prompt": profile(*prompts(128, *tokens)),
        "pieces": profile(*prompts(32, 32, 32, 32, *tokens)),
        "lengths": profile(*prompts(*[8, *tokens] * 9, 128, *tokens)),
        "no-cache": profile(*prompts(*range(128, 148))),
        "layers": openvino.printed(),
    }
    monkeypatch.chdir(write_tree(tmp_path, files))


def test_an_inference_that_stops_early_has_failed_unless_it_can_branch():
    assert picked(summaries("failing"), "inferences", "failed") == [(2, 28)]
    assert picked(summaries("branching"), "inferences", "failed") == [(1, 0), (1, 0)]
    done = command("diff", "base", "failing", "--fail-above", 5)
    assert (done.exit_code, "93.3% of the inferences failed" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("base", "new", "reason"),
    [
        ("base", "dead", "partial"),
        ("base", "shorter", "other-inputs"),
        ("prompt", "pieces", "partial"),
    ],
)
def test_a_limit_is_inconclusive(base, new, reason):
    first = comparisons(base, new, "--fail-above", 5)[0]
    assert picked(first["gates"], "outcome", "reason") == [("inconclusive", reason)]
    assert first["status"] == "same"
    assert command("diff", base, new, "--fail-above", 5, "--fail-on-inconclusive").exit_code == 3


def test_a_larger_input_still_fails():
    assert command("diff", "shorter", "base", "--fail-above", 5).exit_code == 3


def test_a_lost_key_value_cache_is_named():
    [found] = comparisons("prompt", "no-cache")
    assert any("key-value cache" in note for note in found["base"]["notes"])


@pytest.mark.parametrize("capture", ["pieces", "layers"])
def test_a_budget_is_inconclusive(capture):
    [found] = summaries(capture, "--budget-ms", 1000)
    assert picked(found["gates"], "outcome", "reason")[0] == ("inconclusive", "partial")
    assert command("summary", capture, "--budget-ms", 1000).exit_code == 0
    assert command("summary", capture, "--budget-ms", 1000, "--fail-on-inconclusive").exit_code == 3


def test_short_prompts_do_not_make_up_for_a_long_one():
    [found] = summaries("lengths", "--budget-ms", 1)
    assert picked(found["gates"], "phase", "outcome", "value") == [
        ("prefill", "failed", 20 * 137_000),
        ("decode", "passed", 20 * 10_000),
    ]


def test_a_failed_run_of_trtexec_fails_under_strict():
    log = tensorrt.printed() + "&&&& FAILED TensorRT.trtexec # trtexec --onnx=m.onnx\n"
    done = command("summary", "--strict", "-", input=log)
    assert (done.exit_code, "this run of trtexec failed" in done.stderr) == (1, True)
