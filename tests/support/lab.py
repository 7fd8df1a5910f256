import os
import pickle
import time

from nputrace._config.endpoints import endpoint_from
from nputrace._config.roots import Root
from nputrace._daemon.clock import Clock
from nputrace._daemon.jobs import Ended
from nputrace._daemon.loop import Daemon
from nputrace._daemon.plan import WatchPlan
from nputrace._daemon.worker.main import messages
from nputrace._export.directory import TraceDirectory
from nputrace._export.otlp.destination import Otlp
from nputrace._state.database import State
from nputrace._state.status import report


class InProcess:
    """In place of worker processes: one worker, and one of its messages a step."""

    def __init__(self, state):
        self._state = state
        self.close()

    def has_room(self):
        return not self._jobs

    def start(self, jobs):
        checkpoints = self._state.checkpoints
        self._jobs = len(jobs)
        self._messages = ((job, m) for job in jobs for m in messages(job, lambda _: checkpoints))

    def poll(self):
        if self._jobs:
            job, sent = next(self._messages)
            message = pickle.loads(pickle.dumps(sent))
            self._jobs -= isinstance(message, Ended)
            yield job, message

    def connections(self):
        return []

    def adjust(self, expected_jobs, now):
        pass

    def close(self):
        self._jobs, self._messages = 0, None


class Lab:
    """A daemon on real files and a real socket, stepped by hand on a clock of its own."""

    def __init__(self, directory, url):
        self.inbox, self.traces = directory / "inbox", directory / "traces"
        self.state_directory = directory / "state"
        self.destinations = [TraceDirectory(self.traces), Otlp(endpoint_from(url, {}))]
        self.now, self.state = 0.0, None
        #: How far the system's clock has been set ahead of `now`.
        self.clock_step = 0.0
        self._file_time_ns = time.time_ns()
        self.inbox.mkdir()
        self.restart()

    def restart(self, destinations=None, root=None, **options):
        """Nothing is finished first, so this is also a crash."""
        self.close()
        self.state = State(self.state_directory)
        plan = WatchPlan([root or Root(self.inbox)], destinations or self.destinations, **options)
        clock = Clock(lambda: self.now, lambda: self.now + self.clock_step)
        self.daemon = Daemon(plan, self.state, clock, lambda send: send(), InProcess(self.state))

    def close(self):
        if self.state:
            self.daemon.close()
            self.state.close()
            self.state = None

    def status(self):
        return report(self.state_directory)

    def counts(self):
        """The collector's."""
        [otlp] = [one for one in self.status()["destinations"] if one["name"] == "otlp"]
        assert otlp["read"] == sum(otlp[n] for n in ("accepted", "rejected", "queued", "left_out"))
        return otlp

    def write(self, name, text, mode="w"):
        path = self.inbox / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(text)
        self._file_time_ns += 10**9
        os.utime(path, ns=(self._file_time_ns, self._file_time_ns))
        return path

    def pass_time(self, seconds=30.0, tick=0.5):
        end = self.now + seconds
        while self.now < end:
            self.daemon.hint()
            for _ in range(100):
                if self.daemon.step() and self.daemon._pool.has_room() and self.daemon.step():
                    break
            assert "a bug" not in (self.daemon.health.paused or "")
            self.now += tick
