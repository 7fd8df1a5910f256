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


@pytest.mark.parametrize("count", [1000, 30_000])
@pytest.mark.parametrize("indent", ["", "  ", "   1767171601.123  12  12 I tag: "])
@pytest.mark.parametrize("between", ["]\nother\n[\n", '{"other": 1}\n[\n'], ids=["whole", "cut"])
def test_what_lies_between_two_arrays_is_found(tmp_path, count, indent, between):
    ours = '{"ours": 1},\n' * count
    lines = f"[\n{ours}{between}{ours}]\n".splitlines(keepends=True)
    (path := tmp_path / "log").write_text("".join(indent + line for line in lines))
    with open_file(path) as source:
        assert source.find({"other"}, decisive=['"ours"']) == {"other"}
