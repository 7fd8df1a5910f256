import shutil
import signal
import threading

import pytest

from tests.support.armnn import simple_profile
from tests.support.processes import EXAMPLES, NPUTRACE, eventually, nputrace, running
from tests.support.receiver import Reply

QUICK = ("--settle", "0.02")
TWO_CAPTURES = (EXAMPLES / "armnn", EXAMPLES / "neuron")


def test_without_a_destination_it_says_where_the_traces_go(tmp_path):
    done = nputrace("watch", *TWO_CAPTURES, "--once", *QUICK)
    directory = tmp_path / ".data" / "nputrace" / "traces"
    assert (done.returncode, len(list(directory.iterdir()))) == (0, 2)
    assert f"Chrome traces go to {directory}" in done.stderr
    assert "2 files handled in an earlier run" in nputrace("watch", *TWO_CAPTURES, "--once").stderr


@pytest.mark.slow
def test_it_never_reads_what_it_writes(tmp_path):
    inbox = tmp_path / "inbox"
    for directory in TWO_CAPTURES:
        shutil.copytree(directory, inbox / directory.name)
    for _ in range(2):
        done = nputrace("watch", "--once", "--chrome", ".", "--state", ".", *QUICK, cwd=inbox)
        assert (done.returncode, "skipped" in done.stderr) == (0, False)
    assert len(list(inbox.glob("*.perfetto.json"))) == 2


@pytest.mark.slow
def test_once_fails_while_something_is_undelivered_or_unreadable(tmp_path, receiver, monkeypatch):
    (tmp_path / "a.json").write_text(simple_profile(1))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    receiver.respond = lambda _: Reply(401)
    assert nputrace("watch", tmp_path, "--once", *QUICK).returncode == 1
    receiver.respond = lambda _: Reply()
    assert nputrace("watch", tmp_path, "--once", *QUICK).returncode == 0
    (tmp_path / "b.json").write_text(simple_profile(1)[:500])
    assert nputrace("watch", tmp_path, "--once", *QUICK).returncode == 1
    assert len(receiver.inferences()) == 1


@pytest.mark.slow
def test_a_collector_that_hangs_holds_up_neither_chrome_nor_sigterm(
    tmp_path, receiver, monkeypatch
):
    released = threading.Event()
    receiver.respond = lambda _: Reply(200 if released.is_set() else released.wait(120) and 503)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
    inbox, traces = tmp_path / "inbox", tmp_path / "traces"
    inbox.mkdir()
    flags = ["watch", inbox, "--chrome", traces, "--otlp", receiver.url, *QUICK]
    with running([*NPUTRACE, *flags], tmp_path / "log") as daemon:
        for count in (1, 2):
            (inbox / str(count)).mkdir()
            (inbox / str(count) / "a.json").write_text(simple_profile(1))
            eventually(lambda count=count: len(list(traces.glob("*.json"))) == count)
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(60) == 0
    released.set()
    assert nputrace(*flags, "--once").returncode == 0
    assert len(receiver.inferences()) == 2
