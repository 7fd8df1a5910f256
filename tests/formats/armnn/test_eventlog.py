import pytest

from tests.support.armnn import event_log
from tests.support.processes import EXAMPLES, PROJECT

REAL_LOG = PROJECT / "tests" / "fixtures" / "armnn_keyword_spotter_events.txt"
REAL_JSON = EXAMPLES / "armnn" / "keyword_spotter.json"


def inference(start, scale=1):
    rows = [
        ("EnqueueWorkload", 0, 500, "Unknown"),
        ("Execute", 5, 490.125, "Unknown"),
        ("my layer_AcmeMeanWorkload_Execute", 10, 100, "AcmeAcc"),
    ]
    return [(name, (start + at) * scale, time * scale, backend) for name, at, time, backend in rows]


OUTLINE = "inference: inference 0+500\n  level: Execute 5+490.125\n    op: AcmeMean 10+100"


def test_a_real_log_agrees_with_the_json_of_its_run(read):
    log = read(REAL_LOG.read_text())
    assert (log.codes, len(log.roots)) == ([], 3)
    assert log.outlines() == read(REAL_JSON.read_text()).outlines()
    assert read(REAL_JSON.read_text() + REAL_LOG.read_text()).outlines() == log.outlines()


def test_the_backend_comes_from_its_column(read):
    op = read(event_log(*inference(9e6))).roots[0].one("AcmeMean")
    assert (op["npu.armnn.backend"], op["npu.op.name"]) == ("AcmeAcc", "my layer")


@pytest.mark.parametrize(
    ("start", "scale"), [(9e6, 1), (2e12, 1), (9e6, 0.001)], ids=["us", "columns touch", "ms"]
)
def test_units_and_widths(read, start, scale):
    assert read(event_log(*inference(start, scale))).outlines() == [OUTLINE]


def test_set_up_stages_and_cumulative_logs(read):
    rows = [("Optimizer", 8e6, 40, "Unknown"), *inference(9e6)]
    result = read(event_log(*rows) + event_log(*rows, *inference(9.1e6)))
    assert result.outlines() == ["setup: optimize 0+40", OUTLINE, OUTLINE]


def test_each_loading_begins_a_run(read):
    rows = [("Optimizer", 7e6, 40, "Unknown"), ("LoadedNetwork", 8e6, 40, "Unknown")]
    optimize, load, first = read(event_log(*rows, *inference(9e6))).roots
    assert load["npu.run.start"] == "first"
    assert "npu.run.start" not in {*optimize.attributes, *first.attributes}


def test_a_32_bit_clock_is_unwrapped(read):
    wrap = 2**32 / 1000
    text = event_log(
        ("EnqueueWorkload", 2_147_400, 500 - wrap, "Unknown"),
        ("RefMeanWorkload_Execute", 2_147_600 - wrap, 100, "CpuRef"),
    )
    assert read(text).outlines() == ["inference: inference 0+500\n  op: Mean 200+100"]


def test_the_inference_that_a_cut_may_have_shortened_has_error_status(read):
    text = event_log(*inference(9e6), *inference(9.1e6))
    result = read(text[: text.rindex("AcmeAcc") + 3])
    assert [(d.code, d.line) for d in result.diagnostics] == [("cut-short", 7)]
    assert [(bool(root.error), len(list(root.walk()))) for root in result.roots] == [
        (False, 3),
        (True, 2),
    ]


def test_a_log_without_rows(read):
    assert read(event_log()).codes == ["no-inference"]
