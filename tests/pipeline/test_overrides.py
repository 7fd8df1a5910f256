"""Whose spans are these: sidecars, path templates and flags."""

import gzip

import pytest

from nputrace._config import ConfigError
from nputrace._config.path_templates import compiled, values_in
from nputrace._input.source import ReadContext
from nputrace._model.diagnostics import Diagnostics
from nputrace._pipeline import sidecar
from tests.support import neuron, xcore
from tests.support.armnn import simple_profile
from tests.support.processes import PROJECT, invoke

STORED = (PROJECT / "tests" / "fixtures" / "sidecar_v1.json").read_text()
START_NS = 1_789_999_982_123_456_789


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_sidecar_of_version_1(convert, encoding):
    found = convert({"a.log": xcore.log(), "a.log.nputrace.json": STORED.encode(encoding)})
    first, second = found.inferences
    assert "warning" not in found.messages
    assert first.resource == {
        "service.name": "detector",
        "host.name": "genio-07",
        "deployment.environment.name": "lab",
        "rack": 3,
    }
    assert first.attributes.items() >= {"npu.run": "nightly-412", "git.commit": "9fceb02"}.items()
    assert (first["shape"], first["warm"], first["npu.time_source"]) == ([1, 224], True, "sidecar")
    assert (first.start, second.start) == (START_NS, first.end)
    assert max(root.end for root in found.roots if root.tier == "setup") == START_NS
    assert (first.parent_id, first.state) == ("b7ad6b7169203331", "lab=b2")


def test_a_start_time_keeps_distances_and_yields_to_the_captures_own_clock(convert):
    start = {"start_time": "2026-09-21t14:13:02.123456789z"}
    files = {"a.json": simple_profile(2), "b.log": neuron.report()}
    found = convert(files | {"a.nputrace.json": start, "b.log.nputrace.json": start}).inferences
    assert [root.start - START_NS for root in found[:2]] == [0, 1_000_000]
    assert {root["npu.time_source"] for root in found[2:]} == {"capture"}


def test_flags_then_the_sidecar_then_the_path_then_the_environment(convert, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=environment")
    profile = simple_profile(1)
    files = {
        "imx/yolo/7/a.json": profile,
        "imx/yolo/7/b.json.gz": gzip.compress(profile.encode()),
        "imx/yolo/7/b.json.nputrace.json": {"resource": {"host.name": 12}, "run": 8, "model": "m"},
        "loose.json": profile,
    }
    found = convert(files, "--path-template", "{board}/{model}/{run}/*", "--model", "flag")
    assert {
        root["file.name"]: (root.resource["host.name"], root.attributes.get("npu.run"))
        for root in found.roots
    } == {"a.json": ("imx", "7"), "b.json.gz": ("12", "8"), "loose.json": ("environment", None)}
    assert {root.resource["service.name"] for root in found.roots} == {"flag"}


@pytest.mark.parametrize(
    ("template", "path", "values"),
    [
        ("{board}/{model}/*", "a/b/deep/er/c.log", {"board": "a", "model": "b"}),
        ("{board}/{model}/*", "a/c.log", {}),
        ("{board}/{model}/*", "a/b/", {"board": "a", "model": "b"}),
        ("**/{model}-run{run}.log", "x/y/yolo-v8-run3.log", {"model": "yolo-v8", "run": "3"}),
        ("**/{model}.log", "a.b.log", {"model": "a.b"}),
        ("lab (1)/{board}", "lab (1)/b7/a.log", {"board": "b7"}),
        ("{board}/{board}.log", "a/b.log", {}),
    ],
)
def test_templates(template, path, values):
    assert values_in(path.rstrip("/"), path.endswith("/"), (template,)) == values


@pytest.mark.parametrize("template", ["{bord}/*", "*/*", "{board/*"])
def test_a_wrong_template_is_refused(template):
    with pytest.raises(ConfigError, match="path template"):
        compiled(template)
    assert invoke("convert", "-", "--path-template", template).returncode == 2


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ('{"model": "m"', {}, "cannot be used"),
        ("[]", {}, "not a JSON object"),
        ('{"version": 2, "model": "m"}', {}, "only version 1"),
        ('{"model": "%s"}' % ("m" * 40_000), {}, "larger than 32 KiB"),
        ('{"modle": "m", "run": "r"}', {"run": "r"}, "did you mean model?"),
        ('{"git.commit": "9f"}', {}, 'your own keys go in "attributes"'),
        ('{"traceparent": "00-00-00-01", "run": "r"}', {"run": "r"}, "wrong traceparent"),
        ('{"start_time": "2026-09-21T14:13:02"}', {}, "with its zone"),
        ('{"start_time": "1970-01-01T00:00:09Z"}', {}, "after 2001"),
        ('{"start_time": "2026-13-21T14:13:02Z"}', {}, "wrong start_time"),
        ('{"clock_mhz": true}', {}, "wrong clock_mhz"),
        ('{"tracestate": "a=\\u001b[2J"}', {}, "wrong tracestate"),
    ],
    ids=range(12),
)
def test_a_fault_costs_only_what_it_touches(tmp_path, text, given, message):
    (path := tmp_path / "a.nputrace.json").write_text(text)
    faults = Diagnostics("a")
    assert sidecar.read(path, ReadContext(), faults) == given
    [fault] = faults
    assert (fault.code, fault.severity, message in str(fault)) == ("sidecar", "warning", True)


def test_a_broken_sidecar_neither_loses_a_capture_nor_hides_why_a_file_is_none(convert):
    broken = {"a.nputrace.json": "{", "notes.nputrace.json": "{"}
    found = convert({"a.json": simple_profile(1), "notes.txt": "hello", **broken})
    assert len(found.inferences) == 1
    assert [found.messages.count(code) for code in ("[sidecar]", "[unknown-format]")] == [1, 1]


def test_a_sidecars_attributes_cannot_replace_ours(convert):
    odd = {"npu.tier": "x", "npu.format": "x", "npu.inference.index": "x", "npu.revision": 3}
    odd |= {"nested": {"a": 1}, "big": 2**63, "mixed": [1, "a"], "none": None}
    [root] = convert({"a": simple_profile(1), "a.nputrace.json": {"attributes": odd}}).roots
    assert [root.attributes.get(name) for name in odd] == [
        *("inference", "armnn", 0, None),
        *('{"a":1}', str(2**63), '[1,"a"]', None),
    ]
