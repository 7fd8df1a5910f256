import json
import socket

import pytest

from nputrace._config import ConfigError
from nputrace._config.listen import listening_from
from tests.support.armnn import simple_profile
from tests.support.receiver import Reply
from tests.web.support import listening


@pytest.mark.parametrize(
    ("address", "host"),
    [
        ("9464", "127.0.0.1"),
        (":9464", "127.0.0.1"),
        ("0.0.0.0:9464", "0.0.0.0"),
        ("[::]:9464", "::"),
    ],
)
def test_it_is_on_loopback_unless_a_host_is_given(address, host):
    assert (listening_from(address).host, listening_from(address).port) == (host, 9464)


@pytest.mark.parametrize(
    ("address", "urls"),
    [
        ("localhost", {}),
        (":99999", {}),
        ("1", {"perfetto_url": "javascript:1"}),
        ("1", {"trace_url": "http://b/"}),
    ],
)
def test_wrong_settings(address, urls):
    with pytest.raises(ConfigError):
        listening_from(address, **urls)


def test_a_port_in_use(lab):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ConfigError, match="in use"),
    ):
        listening(lab, str(taken.getsockname()[1])).__enter__()


def test_ready_after_the_first_scan_and_not_while_paused_or_stuck(lab, receiver):
    receiver.respond = lambda _: Reply(503)
    lab.restart(max_queue_bytes=100)
    with listening(lab) as get:
        assert (get("/healthz").status, get("/readyz").status) == (200, 503)
        lab.pass_time(1)
        assert get("/readyz").status == 200
        lab.write("a", simple_profile(1))
        lab.pass_time()
        assert (get("/healthz").status, get("/readyz").status) == (200, 503)
        assert b"is full" in get("/readyz").data
        assert b"answered 503" in get("/").data
        lab.daemon.health.stepped_at -= 301
        assert get("/healthz").status == 503


def test_it_is_read_only_and_checks_the_host(lab):
    with listening(lab, allowed_hosts=("Lab.example",)) as get:
        assert {get("/", method).status for method in ("POST", "PUT", "DELETE")} == {405}
        assert (get("/", "HEAD").status, get("/", "HEAD").data) == (200, b"")
        for host in ("localhost:80", "[::1]:9464", "127.0.0.1", "lab.EXAMPLE.:8080"):
            assert get("/", Host=host).status == 200
        for host in (
            "other.example",
            "localhost.other.example",
            "a@localhost",
            "",
            "[",
            "10.0.0.1",
        ):
            assert {get(path, Host=host).status for path in ("/", "/metrics")} == {403}


def test_it_serves_only_traces_that_the_daemon_wrote(lab, tmp_path):
    lab.write("a", simple_profile(2))
    lab.pass_time()
    [capture], [path] = lab.state.history.captures(), lab.traces.iterdir()
    route, content = f"/{capture.capture_id}.perfetto.json", path.read_bytes()
    with listening(lab) as get:
        assert get(route).data == content
        (lab.traces / f"b.{'0' * 16}.perfetto.json").write_bytes(content)
        for other in (f"/{'0' * 16}.perfetto.json", f"/{path.name}", "/../state/state.sqlite"):
            assert get(other).status == 404
        path.write_text(json.dumps({"not": "ours" * 100}))
        assert get(route).status == 404
        path.unlink()
        assert b"Open in Perfetto" not in get("/").data
        (elsewhere := tmp_path / "elsewhere").write_bytes(content)
        path.symlink_to(elsewhere)
        assert get(route).status == 404
