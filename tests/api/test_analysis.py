"""`nputrace.summary` and `nputrace.diff` give what the commands print."""

import json
import re
from dataclasses import asdict

import pytest

import nputrace
from tests.analysis.support import command, summaries, xcore_log
from tests.support.files import write_tree
from tests.support.processes import PROJECT


def log(ticks):
    return xcore_log(*([("XC_conv2d_v2", ticks + n), ("SOFTMAX", 900)] for n in range(12)))


def as_json(result):
    return json.loads(json.dumps(asdict(result)))


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "base/pi4/run.log": log(1000),
        "base/pi5/run.log": log(500),
        "new/pi4/run.log": log(2000),
    }
    write_tree(tmp_path, files)


def test_a_summary_is_the_commands(tmp_path):
    found = nputrace.summary(tmp_path / "base", path_template="{board}/*", budget_ms=0.015)
    flags = "--path-template", "{board}/*", "--budget-ms", 0.015
    assert list(map(as_json, found)) == summaries("base", *flags)
    assert all(isinstance(each, nputrace.Summary) for each in found)
    assert {each.board: each.gates[0].outcome for each in found} == {
        "pi4": "failed",
        "pi5": "passed",
    }


def test_a_diff_is_the_commands_and_names_what_has_no_counterpart():
    limits = {"p90": 10, "typical": 5}
    found = nputrace.diff("base", "new", fail_above=limits, path_template=["{board}/*"])
    flags = "--fail-above", 5, "--fail-p90-above", 10, "--path-template", "{board}/*"
    assert as_json(found) == json.loads(command("diff", "--json", "base", "new", *flags).stdout)
    [comparison], [lone] = found.comparisons, found.unmatched
    assert (type(found), type(comparison)) == (nputrace.Diff, nputrace.Comparison)
    assert (comparison.regression, lone.board) == (True, "pi5")


def test_a_converted_trace_is_read_too():
    command("convert", "new", "-o", "new.json")
    assert nputrace.summary("new.json") == nputrace.summary("new")
    assert nputrace.table("new.json")["own_ns"] == nputrace.table("new")["own_ns"]


def test_what_cannot_be_read_raises(tmp_path):
    with pytest.raises(nputrace.ReadError, match="missing: error: cannot be read"):
        nputrace.diff("base", "missing", ignore_errors=True)
    write_tree(tmp_path, {"new/cut.zip": "PK\x03\x04"})
    with pytest.raises(nputrace.ReadError, match=r"cut\.zip"):
        nputrace.summary("new")
    assert len(nputrace.summary("new", ignore_errors=True)) == 1


@pytest.mark.parametrize("limit", [-1, float("nan"), {"p50": 5}])
def test_a_limit_that_could_never_fail_is_refused(limit):
    with pytest.raises(ValueError, match="fail_above"):
        nputrace.diff("base", "new", fail_above=limit)


def test_the_pages_examples_run(capsys):
    page = (PROJECT / "docs/reference/library.md").read_text()
    summary, diff = re.findall(r"```python\n([^`]*nputrace\.(?:summary|diff)\([^`]*)```", page)
    exec(summary, {"nputrace": nputrace})
    assert "pi4" in capsys.readouterr().out
    with pytest.raises(AssertionError):
        exec(diff, {"nputrace": nputrace})
