import json
import socket
from contextlib import contextmanager

import pytest
import urllib3

from nputrace._config import ConfigError
from nputrace._config.listen import listening_from
from nputrace._web.routes import Routes
from nputrace._web.server import serving
from tests.support import xcore
from tests.support.armnn import simple_profile
from tests.support.receiver import Reply


@contextmanager
def listening(lab, address="0", **options):
    settings = listening_from(address, **options)
    routes = Routes(settings, lab.state_directory, lab.daemon.health, lab.destinations[0])
    with serving(settings, routes) as url, urllib3.connection_from_url(url) as pool:
        yield lambda path, method="GET", **headers: pool.urlopen(method, path, headers=headers)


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
    "arguments",
    [("localhost",), (":99999",), ("1", (), "javascript:1"), ("1", (), "http://a", "http://b/")],
)
def test_wrong_settings(arguments):
    with pytest.raises(ConfigError):
        listening_from(*arguments)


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
    [capture], [path] = lab.state.recent.captures(), lab.traces.iterdir()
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


def test_a_capture_sums_its_reads_and_says_what_is_averaged(lab):
    for ticks in (100_000, 300_000):
        lab.write("grows.log", xcore.block([(0, "XC_pad", ticks)]), "a")
        lab.pass_time()
    lab.write("summary.log", xcore.block(listed=[]))
    lab.pass_time()
    lab.restart()
    with listening(lab) as get:
        page = get("/").data.decode()
    assert "0.830 ms<small>averaged</small>" in page.partition("grows.log")[0]
    assert '>2</td><td class="number">mean 2.000 ms<small>1.000 to 3.000<' in page


def test_only_the_latest_captures_are_kept(lab):
    lab.restart(lab.destinations[1:])
    for number in range(103):
        lab.write(f"{number:03}", xcore.block())
    lab.pass_time(5)
    assert len(lab.state.recent.captures()) == 100
