"""The pages show what the commands really print, and name everything that is public."""

import random
import re
import shlex
from dataclasses import fields, is_dataclass

import pytest

from nputrace._analysis import diff, summary
from nputrace._analysis.findings import LEAST_SHARE, Evidence, Finding, root_events
from nputrace._analysis.latency import Latency
from nputrace._analysis.stats import Kind
from nputrace._model.hints import FindingCode
from tests.analysis.support import command, op, run_of, traces, xcore_log
from tests.support.processes import PROJECT
from tests.test_package import documented

DOCS = PROJECT / "docs"


def tuning_logs():
    """A small keyword spotter on an xcore, before and after its fix. All ticks are invented."""
    chance = random.Random(1)

    def log(depthwise):
        nodes = [("XC_pad", 9_000), ("XC_conv2d_v2", 310_000), depthwise, ("XC_conv2d_v2", 240_000)]
        nodes += [("XC_conv2d_v2", 120_000), ("SOFTMAX", 2_000)]
        noisy = ([(name, round(n * chance.gauss(1, 0.01))) for name, n in nodes] for _ in range(10))
        return re.sub(" +\n", "\n", xcore_log(*noisy))

    return {
        "before.log": log(("DEPTHWISE_CONV_2D", 1_150_000)),
        "after.log": log(("XC_conv2d_v2", 45_000)),
    }


def test_the_captures_of_the_walk_through_are_the_constructed_ones():
    assert {path.name: path.read_text() for path in (DOCS / "tuning").iterdir()} == tuning_logs()


def test_the_walk_through_shows_what_is_printed(monkeypatch):
    monkeypatch.chdir(PROJECT)
    page = (DOCS / "guides/tuning.md").read_text()
    sessions = re.findall(r"```console\n\$ nputrace (.*?)\n(.*?)```", page, re.DOTALL)
    assert len(sessions) == 2
    for arguments, shown in sessions:
        assert command(*shlex.split(arguments), columns=80).stdout == shown


@pytest.mark.parametrize(
    ("module", "borrowed", "values", "page"),
    [
        (summary, [Latency, Finding, Evidence], Kind, "reference/summary.md"),
        (diff, [], diff.Status, "reference/diff.md"),
    ],
)
def test_every_member_of_the_json_is_documented(module, borrowed, values, page):
    classes = [one for one in vars(module).values() if is_dataclass(one)]
    classes = [one for one in classes if one.__module__ == module.__name__] + borrowed
    names = {field.name for one in classes for field in fields(one)}
    assert {*names, *values} - documented(page) == set()


def test_every_finding_is_documented_with_its_threshold():
    page = (DOCS / "reference/findings.md").read_text()
    for code in FindingCode:
        [row] = re.findall(rf"^\| `{code}` \|.*", page, re.MULTILINE)[:1]
        assert code not in LEAST_SHARE or row.endswith(f" {LEAST_SHARE[code]:.0%} |")
    [event] = root_events(*traces(run_of(op("Cast", 5))))
    assert {name for name, _ in event.attributes} <= documented("reference/findings.md")
