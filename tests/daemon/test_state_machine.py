"""Whatever happens to files, the daemon and the collector, each inference arrives exactly once."""

import gzip
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.daemon.test_arrival import standing
from tests.daemon.test_rotation import runs
from tests.support.lab import Lab
from tests.support.receiver import Reply, receiver

pytestmark = pytest.mark.slow

NAMES = st.sampled_from(["a.log", "b.log", "sub/c.log"])


class Machine(RuleBasedStateMachine):
    """The model counts the inferences of each length that were written, and all must arrive."""

    def __init__(self):
        super().__init__()
        self._directory, self._server = tempfile.TemporaryDirectory(), receiver()
        self.receiver = self._server.__enter__()
        self.lab = Lab(Path(self._directory.name), self.receiver.url)
        self.written, self.longest, self.copies = Counter(), 1, 0
        self.unwritten = {}  # the rest of an inference that a file has only half of

    def _text(self, count):
        lengths = range(self.longest + 1, self.longest + count + 1)
        self.longest += count
        self.written.update(lengths)
        return runs(*lengths)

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

    @rule(name=NAMES, share=st.floats(0, 1), seconds=st.sampled_from([0.5, 3, 12, 900]))
    def copy_over_itself_and_stall(self, name, share, seconds):
        if path := self._existing(name):
            self.lab.pass_time(3)
            text = path.read_text()
            self.lab.write(name, text[: (cut := int(share * len(text)))])
            self._pause(seconds)
            self.lab.write(name, text[cut:], "a")

    @rule(pattern=st.sampled_from(["board-10.0.0.{}", "run-2026-12-{:02}", "run.{}"]))
    def equal_run_under_another_name(self, pattern):
        self.copies += 1
        self.written[10_000] += 1
        self.lab.write(pattern.format(self.copies), runs(10_000))

    @rule(name=NAMES)
    def equal_runs_in_one_log(self, name):
        self._finish(name)
        self.lab.write(name, self._text(1) * 2, "a")
        self.written[self.longest] += 1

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

    @rule(seconds=st.sampled_from([0.5, 2.5, 11, 900, 4000]))
    def wait(self, seconds):
        self._pause(seconds)

    def _pause(self, seconds):
        self.lab.pass_time(seconds, tick=max(seconds / 5, 0.5))

    @invariant()
    def nothing_is_doubled(self):
        finished = (root for root in standing(self.receiver.roots()) if not root.error)
        assert Counter(root.duration // 10 for root in finished) <= self.written

    def teardown(self):
        try:
            self.collector(200)
            for name in list(self.unwritten):
                self._finish(name)
            self.lab.pass_time(60, tick=3)
            roots = standing(self.receiver.roots())
            assert Counter(root.duration // 10 for root in roots) == self.written
            assert not any(root.error for root in roots)
            assert self.lab.counts()["accepted"] == len(self.receiver.spans())
        finally:
            self.lab.close()
            self._server.__exit__(None, None, None)
            self._directory.cleanup()


TestMachine = Machine.TestCase
# Shrinking a failure would take minutes.
TestMachine.settings = settings(
    phases=[Phase.generate], report_multiple_bugs=False, max_examples=25, stateful_step_count=30
)
