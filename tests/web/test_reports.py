"""`summary --html` and `diff --html`, whose parts the daemon's pages share."""

import html
import re

import pytest

from tests.analysis.support import command, summaries
from tests.support import openvino, rknn, tensorrt, xcore
from tests.support.files import write_tree
from tests.support.history import inferences
from tests.support.samples import SAMPLES
from tests.web.support import figures_in, text_of

MARKUP = '</title></svg><img src=x>"'


def report(directory, files, *flags):
    return command("summary", write_tree(directory, files), "--html", *flags).stdout


def charts(page, kind):
    return re.findall(rf'<figure class="{kind}.*?</figure>', page, re.DOTALL)


def layers(*times_us):
    return rknn.table([("Conv", "NPU", us, "", "", f"L{n}") for n, us in enumerate(times_us)])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_report_has_every_figure_of_the_text_and_its_boxes_have_the_rows_shares(tmp_path, name):
    page = report(tmp_path, SAMPLES[name](1))  # so that the typical inference is also the mean
    printed = command("summary", tmp_path, "--top", 1000, columns=300).stdout
    assert figures_in(printed) <= figures_in(text_of(page))
    shares = {1}
    for found in summaries(tmp_path):
        for breakdown in filter(None, (found["breakdown"], found["end_to_end"])):
            tables = (breakdown[table] for table in ("levels", "modules", "op_types", "ops"))
            shares |= {row["share"] or 0 for table in tables for row in table}
            shares.add(breakdown["unexplained_ns"] / (breakdown["time_ns"] or 1))
    drawn = re.findall(r"<title>.*?, ([\d.]+)%[^<]*</title>", "".join(charts(page, "icicle")))
    assert set(drawn) <= {f"{100 * share:.1f}" for share in shares}


def test_the_answer_comes_first_then_the_charts_and_then_the_tables(tmp_path):
    page = text_of(report(tmp_path, {"a.log": inferences(resize_on="CPU")}).partition("<main")[2])
    parts = "10.00 ms, typical", "Ops missed", "Where the time goes", "of each inference", "Slowest"
    positions = [page.index(part) for part in parts]
    assert positions == sorted(positions)


def test_a_cut_table_has_all_its_rows_in_a_disclosure_and_bars_for_its_shares(tmp_path):
    page = report(tmp_path, {"a.log": layers(500, 300, 150, 50)}, "--top", 2)
    shown, whole = page.rpartition("</figure>")[2].split("<summary>All 4 rows</summary>")
    bars = r'class="bar"[^>]*><rect width="([\d.]+)%'
    assert re.findall(bars, shown)[-2:] == ["50.0", "30.0"]
    assert re.findall(bars, whole) == ["50.0", "30.0", "15.0", "5.0"]


def test_ops_of_a_separate_pass_are_drawn_against_their_own_sum(tmp_path):
    page = report(tmp_path, {"a.json": tensorrt.profile(), "b.json": tensorrt.times()})
    [found] = summaries(tmp_path)
    assert found["breakdown"]["time_ns"] != found["typical_ns"]
    [time] = re.findall(r"add up to ([\d.]+ ms)", page)
    assert f"timed apart from the latency: {time}, averaged" in charts(page, "icicle")[-1]
    assert 'fill="url(#averaged)"' in charts(page, "icicle")[-1]


def test_a_fragment_has_no_chart_and_no_bars(tmp_path):
    page = report(tmp_path, {"a.log": openvino.printed().partition("Total")[0]})
    assert "only part of an inference" in page
    assert ("<table" in page, "<figure" in page, 'class="bar"' in page) == (True, False, False)


def test_each_budget_has_its_own_outcome(tmp_path):
    page = report(tmp_path, {"a.log": xcore.block() * 3}, "--budget-ms=9", "--budget-ms=p90=0.1")
    assert re.findall(r'class="budget (\w+)">(\w+)', page) == [
        ("faster", "Within"),
        ("bad", "Over"),
    ]


def test_each_run_of_a_capture_has_its_own_answer_and_chart(tmp_path):
    slow = [(name, 10 * time_ms) for name, time_ms in tensorrt.LAYERS]
    page = report(tmp_path, {"a.log": tensorrt.printed() + tensorrt.printed(slow)})
    first, second = page.split('<details class="run">')
    assert ("2 of 2" in first, "1 of 2" in second, len(charts(page, "icicle"))) == (True, True, 2)
    assert re.findall(r'href="#(.*?)"', page) == ["run-2", "run-1"]
    assert re.findall(r"a.log #(\d)", text_of(page)) == ["2", "1"]
    assert ('id="run-2"' in first, 'id="run-1"' in second) == (True, True)


@pytest.mark.parametrize(
    ("finished", "expected"), [(0, "3 inferences failed"), (2, "3 of 5 inferences failed")]
)
def test_failures_come_before_the_latency(tmp_path, finished, expected):
    aborted = xcore.block().partition("node 2")[0]
    page = report(tmp_path, {"a.log": aborted * 3 + xcore.block() * finished})
    assert f'class="budget bad">{expected}' in page
    printed = command("summary", tmp_path).stdout
    assert printed.splitlines()[2].startswith(expected)
    assert "No findings" not in printed


def test_a_report_has_the_warnings_and_errors_of_its_command(tmp_path):
    aborted = xcore.block().partition("node 2")[0]
    cut = tensorrt.profile()[:-20]
    write_tree(tmp_path, {"bad.log": aborted * 3, "good.log": xcore.block(), "<i>.json": cut})
    page = command("diff", tmp_path / "bad.log", tmp_path / "good.log", "--html").stdout
    assert re.search(r"error \S*bad.log: no inference finished", text_of(page))
    page = command("summary", tmp_path, "--html").stdout
    assert re.search(r"warning \S*<i>.json.*\[cut-short\]", text_of(page))
    assert "<i>" not in page


def test_a_diff_draws_the_effects_that_its_table_lists(tmp_path):
    write_tree(tmp_path, {"a.log": layers(5000, 3000) * 4, "b.log": layers(9000, 2000) * 4})
    page = command("diff", tmp_path / "a.log", tmp_path / "b.log", "--html").stdout
    [chart] = charts(page, "effects")
    assert re.search(r"L0.* \+4.00 ms L1.* -1.00 ms .* \+3.00 ms", text_of(chart))
    assert re.findall(r'<li class="\w+ (\w+)', chart) == ["slower", "faster", "slower"]
    assert page.index("Slower: from") < page.index(chart) < page.index("<table")


def test_markup_in_an_op_s_name_stays_text_in_every_chart(tmp_path):
    for name, time_ms in (("a.json", 1.0), ("b.json", 5.0)):
        write_tree(tmp_path, {name: tensorrt.profile([(MARKUP, time_ms), ("other", 1.0)])})
    summary = command("summary", tmp_path / "a.json", "--html").stdout
    diff = command("diff", tmp_path / "a.json", tmp_path / "b.json", "--html").stdout
    for page, kind in ((summary, "icicle"), (diff, "effects")):
        assert "<img" not in page
        assert MARKUP in html.unescape(charts(page, kind)[0])
