import logging
import os
import time

import pytest

from nputrace._config import Settings, endpoint_from
from nputrace._daemon.loop import Daemon, Plan
from nputrace._daemon.state import State
from nputrace._sinks.chrome_directory import ChromeDirectory
from nputrace._sinks.otlp.http import OtlpHttp


class Lab:
    """A daemon on real files and a real socket, stepped by hand on a clock of its own."""

    def __init__(self, directory, url):
        self.inbox, self.traces = directory / "inbox", directory / "traces"
        self.state_directory = directory / "state"
        self.destinations = [ChromeDirectory(self.traces), OtlpHttp(endpoint_from(url, {}))]
        self.now, self.state = 0.0, None
        self._file_time_ns = time.time_ns()
        self.inbox.mkdir()
        self.restart()

    def restart(self, destinations=None, **options):
        if self.state:
            self.state.close()
        self.state = State(self.state_directory)
        plan = Plan([self.inbox], destinations or self.destinations, Settings(), 2.0, **options)
        self.daemon = Daemon(plan, self.state, lambda: self.now, lambda send: send())

    def write(self, name, text, mode="w"):
        path = self.inbox / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(text)
        self._file_time_ns += 10**9
        os.utime(path, ns=(self._file_time_ns, self._file_time_ns))
        return path

    def pass_time(self, seconds=30.0):
        end = self.now + seconds
        while self.now < end:
            self.daemon.hint()
            for _ in range(10):
                self.daemon.step()
            self.now += 0.5


@pytest.fixture
def lab(tmp_path, receiver, caplog):
    caplog.set_level(logging.INFO, "nputrace")
    lab = Lab(tmp_path, receiver.url)
    yield lab
    lab.state.close()
