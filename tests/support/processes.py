"""Real processes: nputrace itself, and the servers that it is tested against."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from nputrace._cli import main

PROJECT = Path(__file__).parents[2]
#: Other people's captures. Tests that need them have the mark `corpus`.
CORPUS = PROJECT.parent / "shared" / "corpus"
EXAMPLES = PROJECT / "docs" / "examples"
NPUTRACE = [sys.executable, "-m", "nputrace"]


def need(present, what, how="run `make consumers`"):
    """Skip a test whose component is missing. Under CI, conftest.py turns that into a failure."""
    if not present:
        pytest.skip(f"needs {what}: {how}")


def program(name):
    """One that `make consumers` puts into the environment, or else the system's."""
    own = ("bin", "compose/bin", "prometheus/usr/bin", "openssh-server/usr/sbin")
    places = [*(str(Path(sys.prefix, place)) for place in own), os.environ["PATH"]]
    need(found := shutil.which(name, path=os.pathsep.join(places)), name)
    return found


def nputrace(*arguments, **options):
    done = subprocess.run(
        [*NPUTRACE, *map(os.fspath, arguments)], capture_output=True, timeout=120, **options
    )
    done.stderr = done.stderr.decode()
    assert "Traceback" not in done.stderr
    return done


def invoke(*arguments, cwd=".", **options):
    """Run a command as `nputrace` does, but in this process, which saves a fifth of a second."""
    with chdir(cwd):
        arguments = list(map(os.fspath, arguments))
        result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    return subprocess.CompletedProcess(
        arguments, result.exit_code, result.stdout_bytes, result.stderr
    )


@contextmanager
def running(command, log, **options):
    with log.open("wb") as file:
        process = subprocess.Popen(
            list(map(os.fspath, command)), stdout=file, stderr=file, **options
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def serving(log, *arguments, **options):
    """A command of nputrace that serves pages, and their URL."""
    with running([*NPUTRACE, *arguments], log, **options) as process:
        line = eventually(lambda: re.search(r"serving (\S+) ", log.read_text()) or process.poll())
        assert process.poll() is None, log.read_text()
        yield process, line[1]


def eventually(probe, timeout_s=60):
    """Wait for something that another process does, and return it."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
