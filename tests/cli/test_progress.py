import os
import sys

import pytest

from nputrace._cli import main, progress
from nputrace._pipeline import steps
from tests.support import xcore


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_S", 0)
    monkeypatch.setattr(steps, "_PROGRESS_S", 0)
    (log := tmp_path / "run.log").write_text(xcore.log())
    return lambda: main(["convert", str(log), "-o", f"{log}.json"], standalone_mode=False)


def test_a_terminal_gets_a_bar_that_ends_full(convert, monkeypatch):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal, "w") as stderr:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stderr)
            convert()
        text = b""
        while b"wrote" not in text:
            text += shown.read(4096)
    assert b"run.log  [####################]  100%" in text


def test_a_pipe_gets_none(convert, capsys):
    convert()
    said = capsys.readouterr().err
    assert "wrote" in said
    assert "%" not in said
