import re
import subprocess
import sys
import zipfile
from collections import Counter

import pytest

from nputrace._model import attributes as _attributes
from nputrace._model.diagnostics import Code
from tests.support.processes import EXAMPLES, PROJECT


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    program = "import nputrace._cli as cli; print(cli.__file__); cli.main()"
    command = [sys.executable, "-c", program, "convert", EXAMPLES]
    done = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert done.stdout.startswith(str(tmp_path))
    assert (tmp_path / "examples.perfetto.json").exists()
    assert (tmp_path / "nputrace" / "_web" / "static" / "viewer.js").exists()


def test_no_two_classes_share_a_name():
    sources = (PROJECT / "exporter" / "nputrace").rglob("*.py")
    names = Counter(
        n for path in sources for n in re.findall(r"(?m)^class (\w+)", path.read_text())
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def documented(page):
    return set(re.findall("`([^`\n]+)`", (PROJECT / "docs" / page).read_text()))


def test_every_public_name_is_documented():
    names = {value for name, value in vars(_attributes).items() if name.isupper()}
    assert names - documented("reference/spans.md") == set()
    assert set(Code) - documented("reference/diagnostics.md") == set()
