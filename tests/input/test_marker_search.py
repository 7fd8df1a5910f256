import pytest

from nputrace._input.source import open_file


@pytest.mark.parametrize("indent", ["", "  "])
@pytest.mark.parametrize(
    ("between", "after"),
    [("", ""), ("", "other\n"), ('{"other": 1},\n' * 30_000, "")],
    ids=["alone", "followed", "merged"],
)
def test_a_decisive_marker_hides_nothing_of_another_profiler(tmp_path, indent, between, after):
    ours = f'{indent}{{"ours": 1}},\n' * 60_000
    (path := tmp_path / "trace").write_text(f"[\n{ours}{between}{ours}]\n{after}")
    with open_file(path) as source:
        assert source.find({'"ours"'}, decisive=['"ours"']) == {'"ours"'}
        assert source.mentions(["other"]) == bool(between or after)
