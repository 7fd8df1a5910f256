"""Another installed package adds the format that docs/guides/adding-a-format.md shows."""

import os
import re

import pytest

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
            "inference: inference 0+1900",
            "  op: Conv2D (~start) 0+1250.5",
            "  op: Softmax (~start) 1250.5+600",
        ]
        assert [op["npu.op.fallback"] for op in root.children] == [False, True]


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
    assert "the last line has no line end" in convert(LOG + "acme: done 19").stderr
    done = convert(LOG.rpartition("acme: done")[0])
    assert (bool(roots_of(done.stdout)[0].error), "[cut-short]" in done.stderr) == (True, True)


@pytest.mark.parametrize(
    ("code", "name", "cause"),
    [
        ("import missing_library", "acme", "No module named 'missing_library'"),
        ("raise SystemExit(3)", "acme", "SystemExit"),
        ("FORMAT = 5", "acme", "is no nputrace.formats.Format"),
        (READER, "xcore", "another format has its name"),
    ],
    ids=["import", "exit", "type", "name"],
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
