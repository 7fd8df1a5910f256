import re

from tests.analysis.support import comparisons, picked, summary_of
from tests.support.files import write_tree
from tests.support.stedgeai import EPOCHS, LAYERS, PC, report

OUTLINE = """inference: inference (averaged) 0+2000
  subgraph: NPU (derived) 0+1500
    op: epoch (EC) (averaged) 0+1500
  subgraph: CPU (derived) 1500+400
    op: Softmax (averaged) 1500+400
  subgraph: NPU (derived) 1900+100
    op: epoch (averaged) 1900+100"""


def test_epochs_and_the_operator_of_a_software_one(read):
    result = read(report())
    assert (result.outlines(), result.codes) == ([OUTLINE], [])
    [root] = result.roots
    assert (root["npu.model"], root["npu.inference.count"]) == ("detector", 10)
    assert (root["npu.duration.min_ns"], root["npu.duration.max_ns"]) == (1_996_000, 2_009_000)
    assert root.one("Softmax")["npu.cycles"] == 320_000
    assert "someone" not in str([span.attributes for span in root.walk()])


def test_the_older_table_of_epochs_names_the_operator_too(read):
    older = re.sub(
        r"\| epoch_9.*", "[INFO] CmdLine:76 - epoch 9   -SW-  (  Sub(float)  )", report()
    )
    assert read(older).roots[0].one("Sub(float)")["npu.op.fallback"]


def test_a_software_epoch_is_a_fallback(tmp_path):
    findings = summary_of(tmp_path, {"report.txt": report()})["findings"]
    assert picked(findings, "code", "time_ns") == [("fallback", 400_000)]


def test_layers_fell_back_from_nothing_and_the_time_between_them_is_a_gap(read):
    [root] = read(report(LAYERS, between_us=50)).roots
    assert root.duration == 2_050_000
    assert [(op["npu.op.type"], op.duration) for op in root.children] == [
        ("Conv2D", 1_900_000),
        ("NL", 100_000),
    ]
    assert not any("npu.op.fallback" in op.attributes for op in root.children)


def test_a_run_on_the_pc_is_not_the_boards(read):
    result = read(report([], PC) + report())
    assert [root["npu.duration.basis"] for root in result.roots] == ["off_device", "end_to_end"]
    assert result.codes == ["missing-detail"]


def test_a_pasted_profile_needs_no_title_or_total(read):
    text = report()
    result = read(text[text.index("  duration") : text.index("   total")])
    assert (result.roots[0].duration, result.codes) == (2_000_000, [])


def test_lost_rows_are_reported(read):
    text = report()
    assert read(text[: text.index("   2   -")]).codes == ["cut-short"]
    assert read(text.replace("   1   -   epoch (SW)", "")).codes == ["damaged"]


def test_a_failed_validation_is_declined(read):
    assert read("Exec/report summary (validate err=-1)\n").codes == ["no-inference"]


def test_the_npu_is_not_lost_with_the_last_software_epoch(tmp_path):
    write_tree(tmp_path, {"base.txt": report(), "new.txt": report(EPOCHS[:1])})
    [comparison] = comparisons(tmp_path / "base.txt", tmp_path / "new.txt")
    assert (comparison["lost_devices"], comparison["new_fallbacks"]) == ([], [])
