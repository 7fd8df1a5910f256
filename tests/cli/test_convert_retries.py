"""`convert` follows the daemon's delivery policy, but gives up."""

import time

import pytest

from nputrace._cli import main
from tests.support.armnn import simple_profile
from tests.support.files import write_tree
from tests.support.receiver import Reply


@pytest.mark.parametrize(
    ("failing", "requests", "delivered"),
    [(range(1, 3), 5, 3), (range(1, 6), 7, 2), (range(1, 99), 6, 0)],
    ids=["a short outage", "one batch", "a long outage"],
)
def test_server_errors(tmp_path, receiver, monkeypatch, failing, requests, delivered):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    receiver.respond = lambda _: Reply(500 if len(receiver.requests) in failing else 200)
    inbox = write_tree(tmp_path / "in", dict.fromkeys("abc", simple_profile(1)))
    with pytest.raises(SystemExit) as ended:
        main(["convert", str(inbox), "--otlp", receiver.url])
    assert (len(receiver.requests), len(receiver.inferences())) == (requests, delivered)
    assert ended.value.code == int(delivered < 3)
