"""Another installed package adds the format that docs/guides/adding-a-format.md shows."""

import gzip
import json
import os
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from nputrace import formats as public
from nputrace._analysis.inference.findings import RULES
from nputrace._formats import plugin_reader
from nputrace._formats.registry import FORMATS
from tests.support import xcore
from tests.support.files import write_tree
from tests.support.processes import PROJECT, nputrace
from tests.support.spans import roots_of

PAGE = (PROJECT / "docs" / "guides/adding-a-format.md").read_text()
LOG, READER = (
    re.search(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("text", "python")
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a package out as pip does."""

    def install(code=READER, name="acme"):
        files = {
            "acme_trace.py": code,
            "acme_trace-1.0.dist-info/METADATA": "Name: acme-trace\nVersion: 1.0\n",
            "acme_trace-1.0.dist-info/entry_points.txt": (
                f"[nputrace.formats]\n{name} = acme_trace:FORMAT\n"
            ),
        }
        path = [str(write_tree(tmp_path / ".site", files)), os.environ.get("PYTHONPATH", "")]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, path)))

    return install


def convert(text, *flags):
    return nputrace("convert", "-", "--to", "otlp-proto", "-o", "-", *flags, input=text.encode())


def test_its_files_are_found_and_read_like_any_other(install):
    install()
    assert "acme-trace: the ACME" in nputrace("formats").stdout.decode()
    logged = "".join(f"[  512.345678] {line}\r\n" for line in LOG.splitlines())
    for flags in ((), ("--from", "acme", "--strict")):
        done = convert(logged, *flags)
        [root] = roots_of(done.stdout)
        assert (done.returncode, root["npu.format"], root["npu.inference.index"]) == (0, "acme", 0)
        assert root.outline().splitlines() == [
            "inference: inference 0+2800",
            "  op: Conv2D 100+1250.5",
            "  op: Softmax 2100+600",
        ]
        assert [op["npu.op.fallback"] for op in root.children] == [False, True]


def findings(text):
    [profile] = json.loads(nputrace("summary", "--json", "-", input=text.encode()).stdout)[
        "profiles"
    ]
    return {finding["code"]: finding for finding in profile["findings"]}


def test_its_hints_give_the_findings_that_the_page_promises(install):
    install()
    idle, fallback = findings(LOG).values()
    assert (idle["time_ns"], idle["next_step"]) == (749_500, "Run with ACME_PREFETCH=1.")
    assert (fallback["time_ns"], fallback["next_step"]) == (600_000, RULES["fallback"].advice)
    assert f"`idle` is {idle['share']:.1%}" in PAGE
    assert f"`fallback` is {fallback['share']:.1%}" in PAGE
    assert b"ACME_PREFETCH" in convert(LOG).stdout


def test_the_modules_that_the_page_names_exist():
    names = re.findall(r"`(_\w+/\S+\.py)`", PAGE)
    assert names
    assert [name for name in names if not (PROJECT / "exporter/nputrace" / name).exists()] == []


EVERY_HINT = """
from nputrace.formats import Format, Hints, Span, Trace

def op(kind, length=160, **ratios):
    about = {f"npu.acme.{unit}": ratio for unit, ratio in ratios.items()}
    return Span(kind, "op", length, attributes={"npu.op.type": kind, **about})

def read(capture):
    for ops in (
        [op("PACK_nc1"), op("DMA_IN", 200), op("AllReduce"), op("LoadWeights")],
        [op("Conv", 340, load=0.9, mac=0.2), op("Gather", 340, scalar=0.8)],
    ):
        driver = Span("driver", "level", 680, children=ops)
        runtime = Span("runtime", "level", 1000, children=[driver])
        yield Trace(Span("inference", "inference", children=[runtime]))

hints = Hints(nested_levels=True, %s)
FORMAT = Format(description="", markers=["acme"], read=read, hints=hints)
"""


def test_every_hint_on_the_page_gives_its_finding(install):
    install(EVERY_HINT % ", ".join(re.findall(r"`(\w+_(?:ops|attributes|level)=.*?)`", PAGE)))
    profiles = json.loads(nputrace("summary", "--json", "-", input=b"acme").stdout)["profiles"]
    assert {each["code"]: each["time_ns"] for one in profiles for each in one["findings"]} == {
        **dict.fromkeys(["copies", "communication", "weight-loads"], 160),
        "memory-traffic": 200,
        **dict.fromkeys(["memory-bound", "scalar-bound"], 340),
        **dict.fromkeys(["level-overhead", "outside-executor"], 320),
    }


@pytest.mark.slow
def test_the_daemon_follows_its_growing_log(install, tmp_path, receiver):
    install()
    (inbox := tmp_path / "inbox").mkdir()
    for count in (1, 2):
        with (inbox / "run.log").open("a") as file:
            file.write(LOG)
        nputrace("watch", inbox, "--otlp", receiver.url, "--once", "--settle", "0")
        assert [root["npu.inference.index"] for root in receiver.roots()] == [*range(count)]


def test_a_cut_file_is_reported(install):
    install()
    assert "the last line has no line end" in convert(LOG + "acme: done 0 28").stderr
    done = convert(LOG.rpartition("acme: done")[0])
    assert (bool(roots_of(done.stdout)[0].error), "[cut-short]" in done.stderr) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "name", "cause"),
    [
        ("import missing_library", "acme", "No module named 'missing_library'"),
        ("raise SystemExit(3)", "acme", "SystemExit"),
        ("FORMAT = 5", "acme", "is no nputrace.formats.Format"),
        (READER, "xcore", "another format has its name"),
        (READER.replace('"idle"', '"lazy"'), "acme", "'lazy' in its hints is not one of fallback,"),
    ],
    ids=["import", "exit", "type", "name", "hints"],
)
def test_one_that_cannot_be_loaded_is_named_and_harms_no_other(install, code, name, cause):
    install(code, name)
    assert cause in " ".join(nputrace("formats").stdout.decode().split())
    assert convert(xcore.log(), "--strict").returncode == 0
    done = convert(LOG)
    assert done.returncode == 1
    assert all(part in done.stderr for part in ("of acme-trace", cause, "[plugin]"))


def test_malformed_metadata_harms_no_format(install):
    install(name="stray line\nacme")
    assert convert(xcore.log(), "--strict").returncode == 0
    assert "could not be searched for plug-ins" in convert(LOG).stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("* 1000", "/ 0"), "DivisionByZero"),
        (("round(", "float("), "no whole number of nanoseconds"),
        (('"op",', '"setup",'), "has the tier setup below inference"),
        (('device == "cpu"', "[device]"), "cannot have the attribute npu.op.fallback"),
    ],
)
def test_one_that_fails_on_a_file_is_named_and_harms_no_other(install, change, cause):
    install(READER.replace(*change))
    done = convert(LOG + xcore.log())
    assert (done.returncode, len(roots_of(done.stdout))) == (1, 4)
    assert all(part in done.stderr for part in ("the plug-in 'acme'", cause, "[plugin]"))


SAYS_WHAT_IT_KNOWS = """
from nputrace.formats import Format, Span, Trace

def read(capture):
    for latency_ns in (1000, 9000):
        yield Trace(Span("load", "setup", 70), begins_run=True)
        yield Trace(Span("unload", "setup", 5), between_inferences=True)
        yield Trace(Span("inference", "inference", latency_ns))
    layers = [Span("Conv", "op", 20_000, timing="averaged")]
    yield Trace(Span("layers", "summary", children=layers, timing="averaged"), separate_pass=True)
    yield Trace(Span("inference", "inference", 30), begins_run=True, basis="launch")

FORMAT = Format(description="", markers=["acme:"], read=read)
"""


def test_it_can_mark_runs_and_say_what_their_durations_are(install):
    install(SAYS_WHAT_IT_KNOWS)
    found = json.loads(nputrace("summary", "--json", "-", input=b"acme:\n").stdout)["profiles"]
    figures = [
        (p["basis"], p["typical_ns"], p["setup_ns"], p["breakdown"]["time_ns"]) for p in found
    ]
    assert figures == [
        ("end_to_end", 1000, 70, 1000),
        ("end_to_end", 9000, 70, 20_000),
        ("launch", None, None, 30),
    ]


GENERATES = """
from nputrace.formats import Format, Hints, Span, Trace

def read(capture):
    for tokens in (16, 1, 1, 1):
        op = Span("MatMul", "op", 1000 * tokens, attributes={"npu.acme.input": f"[1,{tokens}]"})
        yield Trace(Span("inference", "inference", children=[op]))

hints = Hints(input_shape_attribute="npu.acme.input")
FORMAT = Format(description="", markers=["acme"], read=read, hints=hints)
"""


def test_its_input_shapes_tell_prefill_from_decode(install):
    install(GENERATES)
    [profile] = json.loads(nputrace("summary", "--json", "-", input=b"acme").stdout)["profiles"]
    found = profile["generation"]
    assert (found["prompt_tokens"], found["first_token_ns"]) == (16, 16_000)
    assert found["tokens_per_second"] == 1e6


def another_tools_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE acme (layer)")
        return database.serialize()


def add_binary_plugin(monkeypatch, signature, wanted=b""):
    """Load a plug-in whose one inference lasts as many nanoseconds as the file has bytes."""

    def read(capture):
        if wanted in capture.data():
            yield public.Trace(public.Span("inference", "inference", len(capture.data())))

    plugin = public.Format(description="", signature=signature, read=read)
    entry = SimpleNamespace(name="acme", value="acme:FORMAT", dist=None, load=lambda: plugin)
    monkeypatch.setitem(FORMATS, "acme", plugin_reader.load(entry, is_taken=False))


@pytest.mark.parametrize(
    ("signature", "content"),
    [
        (b"AC.E", b"AC.E" + bytes(range(256))),
        (re.compile(rb".{4}QNN", re.DOTALL), b"\0\0\0\nQNN (execute) time\0"),
        (b"SQLite format 3", another_tools_database()),
    ],
    ids=["unknown", "refused by a built-in format", "claimed by one that finds nothing"],
)
@pytest.mark.parametrize("save", [bytes, gzip.compress])
def test_it_can_claim_a_binary_file(read, monkeypatch, signature, content, save):
    assert not read(content).roots
    add_binary_plugin(monkeypatch, signature)
    [root] = read(save(content)).roots
    assert (root["npu.format"], root.end - root.start) == ("acme", len(content))


def test_a_claim_that_comes_to_nothing_harms_no_other_format(read, monkeypatch):
    add_binary_plugin(monkeypatch, re.compile(b""), wanted=b"ACME")
    assert {root["npu.format"] for root in read(xcore.log()).roots} == {"xcore"}
    assert [fault.code for fault in read(b"\0(execute) time\0").diagnostics] == ["not-exported"]


def test_a_signature_must_be_bytes(monkeypatch):
    add_binary_plugin(monkeypatch, "ACME")
    assert "its signature must be bytes" in FORMATS["acme"].fault


def test_its_recipe_turns_its_profiler_on(install, tmp_path):
    recipe = 'Hints(recipe=Recipe(tools=["printenv"], environment={"REPORT": LOG}), '
    header = f"from nputrace.formats import Recipe\nLOG = {LOG!r}\n"
    install(header + READER.replace("Hints(", recipe))
    done = nputrace("record", "-o", tmp_path / "out", "--json", "--", "printenv", "REPORT")
    assert [one["format"] for one in json.loads(done.stdout)["profiles"]] == ["acme"]
