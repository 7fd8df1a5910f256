"""Whatever happens to files, the daemon and the collector, each inference arrives exactly once."""

import gzip
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.daemon.test_rotation import runs, ticks
from tests.support.lab import Lab
from tests.support.receiver import Reply, receiver

NAMES = st.sampled_from(["a.log", "b.log", "sub/c.log"])


class Machine(RuleBasedStateMachine):
    """The model is a count: inference n is n ticks long, and all up to the latest must arrive."""

    def __init__(self):
        super().__init__()
        self._directory, self._server = tempfile.TemporaryDirectory(), receiver()
        self.receiver = self._server.__enter__()
        self.lab = Lab(Path(self._directory.name), self.receiver.url)
        self.written, self.copies = 1, 0
        self.unwritten = {}  # the rest of an inference that a file has only half of

    def _text(self, count):
        self.written += count
        return runs(*range(self.written - count + 1, self.written + 1))

    def _finish(self, name):
        if rest := self.unwritten.pop(name, None):
            self.lab.write(name, rest, "a")

    def _existing(self, name):
        self._finish(name)
        self.copies += 1
        return path if (path := self.lab.inbox / name).exists() else None

    @rule(name=NAMES, count=st.integers(1, 3), held_back=st.sampled_from([0, 0, 30, 200, 290]))
    def append(self, name, count, held_back):
        self._finish(name)
        text = self._text(count)
        self.lab.write(name, text[: len(text) - held_back], "a")
        self.unwritten[name] = text[len(text) - held_back :]

    @rule(name=NAMES)
    def replace_once_read(self, name):
        self._finish(name)
        self.lab.pass_time(3)
        self.lab.write(name, self._text(2))

    @rule(name=NAMES)
    def write_again_as_rsync_does(self, name):
        if path := self._existing(name):
            self.lab.write(".partial", path.read_text() + self._text(1)).rename(path)

    @rule(name=NAMES)
    def rename_once_seen(self, name):
        if path := self._existing(name):
            self.lab.pass_time(3)
            path.rename(self.lab.inbox / f"moved{self.copies}")

    @rule(name=NAMES, way=st.sampled_from(["rename", "copy", "compress"]))
    def rotate(self, name, way):
        if path := self._existing(name):
            copy = Path(f"{path}.{self.copies}")
            if way == "rename":
                path.rename(copy)
                return
            shutil.copy(path, copy)
            path.write_text("")
            if way == "compress":
                Path(f"{copy}.gz").write_bytes(gzip.compress(copy.read_bytes()))
                copy.unlink()

    @rule(name=NAMES)
    def touch(self, name):
        self.lab.write(name, "", "a")

    @rule(status=st.sampled_from([200, 200, 429, 503, 401]))
    def collector(self, status):
        self.receiver.respond = lambda _: Reply(status)

    @rule(steps=st.integers(0, 3))
    def crash_in_the_middle_of_work(self, steps):
        self.lab.now += 2
        for _ in range(steps):
            self.lab.daemon.step()
        self.lab.daemon._senders["otlp"].collect(self.lab.now)  # else a repeat is allowed
        self.lab.restart()

    @rule(seconds=st.sampled_from([0.5, 2.5, 11]))
    def wait(self, seconds):
        self.lab.pass_time(seconds)

    @invariant()
    def nothing_is_doubled_or_unfinished(self):
        assert len(set(ticks(self.receiver))) == len(ticks(self.receiver))
        assert not any(root.error for root in self.receiver.roots())

    def teardown(self):
        try:
            self.collector(200)
            for name in list(self.unwritten):
                self._finish(name)
            self.lab.pass_time(60, tick=3)
            assert sorted(ticks(self.receiver)) == list(range(2, self.written + 1))
            assert self.lab.counts()["accepted"] == len(self.receiver.spans())
        finally:
            self.lab.close()
            self._server.__exit__(None, None, None)
            self._directory.cleanup()


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=40, stateful_step_count=30)
