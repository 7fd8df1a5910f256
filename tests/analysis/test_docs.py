"""The pages give commands that run, and name everything that is public."""

import re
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
from tests.analysis.support import op, run_of, traces
from tests.support.processes import PROJECT
from tests.test_package import documented

DOCS = PROJECT / "docs"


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
