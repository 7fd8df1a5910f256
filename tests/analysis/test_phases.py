"""Warm-up, prefill and decode, where a capture has the shapes of its inputs."""

import pytest

from nputrace._analysis.inference.llm_phases import Phase
from nputrace._analysis.runs.stats import RunStats
from tests.analysis.support import op, profile, run_of


def step(shape, duration_ns):
    layer = op("MatMul", duration_ns)
    layer.attributes = {"npu.onnxruntime.input_type_shape": (f"float[{shape}]",)}
    return run_of(layer)


def run(*steps):
    return profile(*steps, format="onnxruntime")


def generation(prompt, prefill_ns, tokens=9):
    return [step(f"1, {prompt}", prefill_ns), *(step("1, 1", 30) for _ in range(tokens))]


def test_a_first_inference_is_warm_up_only_if_a_later_one_has_its_shape():
    later = [step("1, 8", 10)] * 6
    assert run(step("1, 64", 900), *later).warm_ups_ns == []
    assert run(step("1, 64", 900), *later, step("1, 64", 80)).warm_ups_ns == [[900]]
    assert run(step("1, 64", 81), *later, step("1, 64", 80)).warm_ups_ns == []


@pytest.mark.parametrize("is_stored", [False, True])
def test_each_phase_has_its_own_latencies_and_ops(is_stored):
    whole = run(*generation(32, 600, tokens=70), *generation(16, 300))
    if is_stored:
        whole.settle()
        whole = RunStats.from_bytes(whole.to_bytes())
    prefill, decode = whole.phases
    assert (prefill.phase, prefill.latencies_ns) == (Phase.PREFILL, [600, 300])
    assert (decode.phase, decode.latencies_ns) == (Phase.DECODE, [30] * 79)
    assert [part.totals.ops.columns["own_ns"] for part in whole.phases] == [[900], [30 * 79]]
    assert whole.totals.latency_ns == 900 + 30 * 79


@pytest.mark.parametrize(
    "shapes",
    [
        ["1, 9", "1, 1", "1, 1", "1, 7", "1, 5", "1, 8"],
        ["1, 1", "1, 1", "1, 1", "1, 9"],
        ["1, 3, 8, 8", "1, 1, 8, 8", "1, 1, 8, 8"],
        ["8, 100", "1, 100", "1, 100"],
    ],
)
def test_other_inputs_that_vary_have_no_phases(shapes):
    found = run(*(step(shape, 10) for shape in shapes))
    assert found.phases == []
    assert sum(map(len, found.latencies_by_input.values())) == len(shapes)
