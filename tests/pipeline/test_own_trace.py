"""`summary` and `diff` give the same answers for a converted trace as for its captures."""

import json
import re

import pytest

from tests.analysis.support import command, comparisons, summaries, xcore_log
from tests.support.files import write_tree
from tests.support.samples import SAMPLES

FAST, SLOW = (xcore_log(*[[("XC_conv2d_v2", n), ("SOFTMAX", 900)]] * 6) for n in (1000, 2000))


def converted(path, *flags, name="trace.json"):
    assert command("convert", path, "-o", path.parent / name, *flags).exit_code == 0
    return path.parent / name


@pytest.fixture
def lab(tmp_path):
    return write_tree(tmp_path / "lab", {"a/run.log": FAST, "b/run.log": SLOW})


def test_the_captures_of_a_tree_stay_apart(lab):
    assert summaries(converted(lab, name="lab.json.gz")) == summaries(lab)


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_format_gives_the_same_summary(tmp_path, sample):
    tree = write_tree(tmp_path / "in", SAMPLES[sample](3))
    read_back, expected = summaries(converted(tree)), summaries(tree)
    if sample.startswith("xplane"):  # its file is named after a host, which a trace leaves out
        [title] = expected[0]["captures"] = read_back[0]["captures"]
        assert title.endswith("….xplane.pb")
    assert read_back == expected


def test_diff_takes_a_trace_on_either_side(lab):
    base, new = lab / "a/run.log", lab / "b/run.log"
    expected = comparisons(base, new)
    assert comparisons(converted(base), new) == comparisons(base, converted(new)) == expected


def test_in_a_tree_and_for_convert_it_is_no_capture(lab):
    expected, trace = summaries(lab), converted(lab / "a/run.log")
    assert summaries(lab) == expected
    assert "[own-output]" in command("convert", trace, "-o", "-").stderr


def test_one_that_was_reformatted_or_has_no_outlines(lab):
    trace = converted(lab)
    document = json.loads(trace.read_text())
    for event in document["traceEvents"]:
        event.pop("outline", None)
    trace.write_text(json.dumps(document, indent=2))
    assert summaries(trace, "--strict") == summaries(lab)


def test_a_cut_one_gives_its_whole_inferences_and_says_so(lab):
    trace = converted(lab / "a/run.log")
    trace.write_text(trace.read_text()[:-40])
    done = command("summary", "--json", trace)
    assert "[cut-short]" in done.stderr
    assert [profile["inferences"] for profile in json.loads(done.stdout)["profiles"]] == [5]


@pytest.mark.parametrize(
    "edit", [(r'\n.*"cat":"op".*', ""), (r'"npu.tier":"op"', '"npu.tier":7'), (r"\[2,0,", "[2,9,")]
)
def test_an_edited_one_is_refused_with_the_cause(lab, edit):
    trace = converted(lab)
    trace.write_text(re.sub(*edit, trace.read_text(), count=1))
    done = command("summary", trace)
    assert (done.exit_code, "changed after nputrace wrote it" in done.stderr) == (1, True)
