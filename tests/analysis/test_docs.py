"""The pages give commands that run, and name everything that is public."""

import re
import shlex
from dataclasses import fields, is_dataclass

import pytest

from nputrace._analysis.comparison import diff
from nputrace._analysis.comparison.changed_rows import ModuleChange, RowChange, Status
from nputrace._analysis.comparison.context_changes import Difference, InputChange
from nputrace._analysis.comparison.input_shapes import ShapeChange
from nputrace._analysis.inference.findings import LEAST_SHARE, Evidence, Finding, root_events
from nputrace._analysis.runs import summary
from nputrace._analysis.runs.gates import GateOutcome, GateResult, Reason
from nputrace._analysis.runs.latency import Latency, PrintedStats
from nputrace._analysis.runs.stats import Kind
from nputrace._model.hints import FindingCode
from tests.analysis.support import command, op, run_of, traces
from tests.analysis.test_causes import encoder
from tests.support.files import write_tree
from tests.support.processes import PROJECT
from tests.test_package import documented

DOCS = PROJECT / "docs"


def test_the_commands_of_the_walk_through_run(tmp_path, monkeypatch):
    """On stand-ins for its captures, which are too large to keep."""
    files = {"fp32-128": encoder([128] * 3), "int8-128": encoder([128] * 3, quantised=True)}
    files["int8-32"] = encoder([32] * 3, quantised=True)
    monkeypatch.chdir(write_tree(tmp_path, {f"runs/{n}.json": text for n, text in files.items()}))
    page = (DOCS / "guides/tuning.md").read_text()
    commands = re.findall(r"```console\n\$ nputrace ([^|\n]*)", page)
    assert [command(*shlex.split(arguments)).exit_code for arguments in commands] == [0, 0, 3]


@pytest.mark.parametrize(
    ("module", "borrowed", "values", "page"),
    [
        (summary, [Latency, PrintedStats, Finding, Evidence], Kind, "reference/summary.md"),
        (
            diff,
            [GateResult, Difference, InputChange, RowChange, ModuleChange, ShapeChange],
            [*Status, *GateOutcome, *Reason],
            "reference/diff.md",
        ),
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
        assert not LEAST_SHARE.get(code) or row.endswith(f" {LEAST_SHARE[code]:.0%} |")
    [event] = root_events(*traces(run_of(op("Cast", 5))))
    assert {name for name, _ in event.attributes} <= documented("reference/findings.md")
