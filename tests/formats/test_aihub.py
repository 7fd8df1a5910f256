import pytest

from tests.analysis.support import command, picked, summary_of
from tests.support.aihub import LAYERS, profile
from tests.support.files import write_tree


@pytest.mark.parametrize("options", [{}, {"indent": None}, {"sort_keys": True}])
def test_inferences_set_up_and_layers_are_traces_of_their_own(read, options):
    result = read(profile(**options))
    assert [(root.tier, root.duration // 1000) for root in result.roots] == [
        *(("setup", us) for us in (400_000, 90_000)),
        *(("inference", us) for us in (9000, 1600, 1500, 1550)),
        ("summary", 3000),
    ]
    assert not any(root.children for root in result.inferences)
    conv = result.roots[-1].one("CONV_2D")
    assert (conv["npu.op.name"], conv["npu.cycles"], result.codes) == ("stem/conv", 4_320_000, [])


def test_shares_are_of_the_layers_sum_and_only_the_cold_load_is_the_set_up(tmp_path):
    found = summary_of(tmp_path, {"profile.json": profile()})
    assert (found["typical_ns"], found["setup_ns"]) == (1_550_000, 400_000_000)
    assert ("fallback", 0.2) in picked(found["findings"], "code", "share")


def test_a_job_on_the_cpu_has_no_fallback(read):
    layers = read(profile(layers=LAYERS[2:])).roots[-1]
    assert "npu.op.fallback" not in layers.one("TOPK_V2").attributes


def test_an_older_profile_has_only_its_fastest_inference(tmp_path):
    untimed = [(*layer[:3], None) for layer in LAYERS]
    found = summary_of(tmp_path, {"profile.json": profile(layers=untimed, listed=False)})
    assert picked(found["findings"][0]["evidence"], "name", "time_ns") == [("TOPK_V2", None)]
    assert "1.500 ms, the profiler's fastest" in command("summary", tmp_path).stdout


def test_a_digest_with_the_same_names_is_not_claimed(read):
    digest = '{"job": 7, "execution_summary": {"estimated_inference_time": 282}}'
    assert read(digest).codes == ["unknown-format"]


def test_a_cut_profile_is_refused(read):
    assert read(profile()[:-40]).codes == ["cut-short"]


def test_a_fastest_inference_is_not_compared_with_a_typical_one(tmp_path):
    write_tree(tmp_path, {"base.json": profile(), "new.json": profile(listed=False)})
    printed = command("diff", tmp_path / "base.json", tmp_path / "new.json").stdout
    assert "Not comparable" in printed
    assert "1.500 ms is only its fastest inference" in printed
