import gc
import logging
import os
import re
import signal
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from nputrace import _cli
from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._formats.discovery import find_captures
from nputrace._input.source import open_file
from nputrace._model.diagnostics import Diagnostics
from nputrace._timeline.traces import Origin, traces
from tests.support import receiver as receivers
from tests.support.files import write_tree
from tests.support.lab import Lab
from tests.support.processes import CORPUS
from tests.support.trees import END_NS, received

_AMBIENT = re.compile(
    r"(?:R?OTEL_|TRACE(?:PARENT|STATE)$|NOTIFY_SOCKET$|\w+_proxy$)", re.IGNORECASE
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Collect garbage as rarely as the commands do. Those that tests run in this process must not freeze
# its objects again, or no earlier test's garbage would ever be freed.
_cli.tune_memory_management()
_cli.tune_memory_management = lambda: None


def pytest_addoption(parser):
    parser.addoption("--damages", type=int, default=40, help="edits to try in test_replay.py")


def pytest_collection_modifyitems(config, items):
    """The corpus cannot be redistributed, so its absence is no skip, which would fail under CI."""
    if not CORPUS.is_dir():
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("corpus")])
        items[:] = [item for item in items if not item.get_closest_marker("corpus")]


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped under CI. {report.longrepr[2]}"
    return report


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Replace pytest's own, which lists the directories of all earlier tests to number the next."""
    return Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    """Keep every test away from the user's collector and directories."""
    for name in [name for name in os.environ if _AMBIENT.match(name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / ".data"))


@pytest.fixture
def receiver():
    with receivers.receiver() as running:
        yield running


@pytest.fixture
def lab(tmp_path, receiver, caplog):
    caplog.set_level(logging.INFO, "nputrace")
    lab = Lab(tmp_path, receiver.url)
    yield lab
    lab.close()


@dataclass
class Result:
    roots: list
    diagnostics: list

    @property
    def inferences(self):
        return self.of_tier("inference")

    @property
    def codes(self):
        return [str(diagnostic.code) for diagnostic in self.diagnostics]

    def of_tier(self, tier):
        return [root for root in self.roots if root.tier == tier]

    def outlines(self):
        return [root.outline() for root in self.roots]


@pytest.fixture
def read(tmp_path):
    """Take a file's content all the way to the spans that a backend would get."""

    def read(content, name="capture", modified_ns=END_NS, **options):
        write_tree(tmp_path, {name: content})
        with open_file(tmp_path / name) as source:
            return _result(source, name, modified_ns, Settings(**options))

    return read


@pytest.fixture
def read_directory(tmp_path):
    """The same for files, given by their paths, that must make up one capture."""
    numbers = count()

    def read_directory(files, **options):
        [found] = find_captures(str(write_tree(tmp_path / str(next(numbers)), files)), print)
        return _result(found.folder, found.folder.path.name, END_NS, Settings(**options))

    return read_directory


def _result(capture, name, modified_ns, settings):
    diagnostics, origin = Diagnostics(name), Origin(str(capture.path), name, modified_ns)
    records = registry.read(capture, settings, diagnostics)
    return Result(received(traces(records, origin, settings, diagnostics)), list(diagnostics))
