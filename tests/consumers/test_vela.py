"""Vela itself compiles a small model, and each of its outputs gives Vela's own total."""

import csv
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from nputrace._formats.ethosu.recipe import RECIPE
from tests.analysis.support import picked, summary_of
from tests.support.processes import need

NETWORK = Path(__file__).with_name("vela_network.py")


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--debug-force-legacy-core"]])
def test_a_real_compilation(tmp_path, options):
    need(find_spec("ethosu"), "Vela")
    subprocess.run([sys.executable, NETWORK, tmp_path / "net.tflite"], check=True)
    vela = [sys.executable, "-m", "ethosu.vela", "net.tflite", *RECIPE.options, *options]
    printed = subprocess.run(vela, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    files = {path.name: path.read_text() for path in (tmp_path / "output").glob("*.csv")}
    [own] = csv.DictReader(next(t for n, t in files.items() if "summary" in n).splitlines())

    for name, capture in {"files": files, "console": {"vela.log": printed}}.items():
        found = summary_of(tmp_path / name, capture)
        assert (found["model"], found["inferences"], found["basis"]) == ("net", 1, "off_device")
        assert found["typical_ns"] == pytest.approx(float(own["inference_time"]) * 1e9, abs=2)
        assert [op["name"] for op in found["breakdown"]["ops"][:2]] == ["stem", "head"]
        assert found["findings"][0]["code"] == "fallback"
        assert picked(found["findings"][0]["evidence"], "time_ns", "calls") == [(None, 1)]
