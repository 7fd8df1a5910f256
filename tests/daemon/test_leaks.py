"""Spans and credentials go only where the user said, and only the owner reads what is stored."""

import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from nputrace._config.endpoints import endpoint_from
from nputrace._config.precedence import endpoints_from, metrics_endpoint
from nputrace._config.roots import Root
from nputrace._export.otlp.destination import Otlp
from tests.daemon.test_rotation import runs, ticks
from tests.support.files import write_tree
from tests.support.processes import nputrace
from tests.support.receiver import Reply
from tests.support.receiver import receiver as another_receiver
from tests.web.support import listening

HOSTED, LOCAL = "https://otlp.example.com", "http://localhost:4318"


def watch(lab, project, url):
    lab.restart([Otlp(endpoint_from(url, {}))], Root(lab.inbox / project))
    lab.pass_time(12, tick=2)


@pytest.fixture
def other(lab, receiver):
    """A second collector. The first is down, with a span of the project `a` queued for it."""
    lab.close()
    lab.state_directory = lab.state_directory.with_name("shared")
    write_tree(lab.inbox, {"a/run.log": runs(5), "b/run.log": runs(6)})
    receiver.respond = lambda _: Reply(401)
    watch(lab, "a", receiver.url)
    with another_receiver() as second:
        yield second


@pytest.mark.parametrize("stores_its_roots", [True, False])
def test_projects_that_share_a_state_keep_their_own_queues(lab, receiver, other, stores_its_roots):
    if not stores_its_roots:  # as after an upgrade
        with closing(sqlite3.connect(lab.state.path)) as db, db:
            db.execute("UPDATE destinations SET roots = NULL")
    watch(lab, "b", other.url)
    receiver.respond = lambda _: Reply()
    watch(lab, "a", receiver.url)
    watch(lab, "b", other.url)
    assert (ticks(receiver), ticks(other)) == ([5], [6])


def test_a_correction_is_logged_and_may_follow_another_project(lab, other, caplog):
    watch(lab, "b", f"{other.url}/b")
    (lab.inbox / "a/run.log").unlink()
    watch(lab, "a", other.url)
    assert ticks(other) == [6, 5]
    assert caplog.text.count("takes the place of") == 1


def test_a_queue_with_spans_of_two_projects_is_not_handed_to_one(lab, receiver, other):
    watch(lab, "b", receiver.url)
    watch(lab, "b", other.url)
    assert ticks(other) == [6]


@pytest.mark.parametrize(
    ("named", "flags", "expected"),
    [
        ({"ENDPOINT": HOSTED}, (HOSTED, LOCAL), [True, False]),
        ({"ENDPOINT": HOSTED}, (LOCAL, f"{HOSTED}:443/v1/traces"), [False, True]),
        ({"ENDPOINT": HOSTED}, (HOSTED.replace("https", "http"), f"{HOSTED}/b"), [False, False]),
        ({"ENDPOINT": HOSTED}, (), [True]),
        ({"TRACES_ENDPOINT": f"{HOSTED}/v1/traces"}, (LOCAL, HOSTED), [False, True]),
        ({"METRICS_ENDPOINT": f"{HOSTED}/v1/metrics"}, (LOCAL,), [False]),
        ({}, (HOSTED, LOCAL), [True, False]),
    ],
)
def test_the_environments_credentials_are_for_its_endpoint(monkeypatch, named, flags, expected):
    credentials = {"HEADERS": "authorization=secret", "CLIENT_CERTIFICATE": __file__}
    for name, value in (named | credentials).items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    endpoints = endpoints_from(flags, {}).values()
    assert [bool(one.headers) for one in endpoints] == expected
    assert [bool(one.client_certificate) for one in endpoints] == expected


def test_a_tables_credentials_are_for_its_endpoint():
    table = {"headers": {"authorization": "secret"}, "client_certificate": Path(__file__)}
    for keys, expected in (({"endpoint": HOSTED}, False), ({"endpoint": LOCAL}, True), ({}, True)):
        file = {"otlp": table | keys}
        metrics = metrics_endpoint({"otlp": (LOCAL,), "metrics": True}, file)
        for one in (endpoints_from((LOCAL,), file)["otlp"], metrics):
            assert (bool(one.headers), bool(one.client_certificate)) == (expected, expected)


def test_convert_keeps_the_environments_headers_from_another_endpoint(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", HOSTED)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=secret")
    nputrace("convert", "-", "--otlp", receiver.url, input=runs(5).encode())
    assert [headers["authorization"] for _, headers in receiver.requests] == [None]


def test_no_page_shows_the_login_of_a_url(lab):
    lab.write("a.log", runs(5))
    lab.pass_time()
    [capture] = lab.state.history.captures()
    urls = {
        "trace_url": "http://me:se@cret@localhost:1/trace/{trace_id}",
        "perfetto_url": "http://me:se@cret@localhost:2",
    }
    with listening(lab, **urls) as get:
        pages = get("/capture?n=1").data + get(f"/{capture.capture_id}.html").data
    assert b"http://localhost:1/trace/" in pages
    assert b"http://localhost:2" in pages
    assert b"cret" not in pages


def test_the_state_and_the_default_traces_are_private_also_when_they_were_not(tmp_path):
    write_tree(tmp_path / "in", {"a.log": runs(5)})
    (state := tmp_path / "state").mkdir(0o755)
    stored = {state / "state.sqlite": 0o600, tmp_path / ".data/nputrace/traces": 0o700}
    for _ in range(2):
        nputrace("watch", tmp_path / "in", "--state", state, "--once", "--settle", "0", umask=0)
        assert {path: stat.S_IMODE(path.stat().st_mode) for path in stored} == stored
        for path, mode in stored.items():
            path.chmod(mode | 0o044)


@pytest.mark.slow
def test_the_default_directory_deletes_no_trace(tmp_path):
    def watch_once(name):
        write_tree(tmp_path / "in", {name: runs(5)})
        nputrace("watch", tmp_path / "in", "--once", "--settle", "0")

    watch_once("old.log")
    [old] = (tmp_path / ".data/nputrace/traces").iterdir()
    (sparse := old.with_name("large.perfetto.json")).touch()
    os.truncate(sparse, 2 << 30)
    watch_once("new.log")
    assert (old.exists(), len(list(old.parent.iterdir()))) == (True, 3)


@pytest.mark.parametrize("stores_its_roots", [True, False])
def test_tenants_of_one_url_keep_their_own_queues(lab, receiver, stores_its_roots):
    def watch_as(tenant):
        environment = {"OTEL_EXPORTER_OTLP_HEADERS": f"tenant={tenant}"}
        lab.restart([Otlp(endpoint_from(receiver.url, environment))], Root(lab.inbox / tenant[0]))
        lab.pass_time(12, tick=2)

    lab.close()
    lab.state_directory = lab.state_directory.with_name("shared")
    write_tree(lab.inbox, {"a/night/run.log": runs(5), "b/run.log": runs(6)})
    receiver.respond = lambda _: Reply(401)
    watch_as("a")
    if not stores_its_roots:
        with closing(sqlite3.connect(lab.state.path)) as db, db:
            db.execute("UPDATE destinations SET roots = NULL, credentials = ''")
    receiver.respond = lambda _: Reply()
    receiver.requests.clear()
    watch_as("b")
    assert [(d["read"], d["queued"]) for d in lab.status()["destinations"]] == [(3, 0), (3, 3)]
    watch_as("a with a new token")
    assert ticks(receiver) == [6, 5]
    assert [headers["tenant"][0] for _, headers in receiver.requests] == ["b", "a"]
    assert [(d["read"], d["accepted"]) for d in lab.status()["destinations"]] == [(6, 6)]


def test_other_patterns_in_one_directory_are_another_project(lab, receiver, other):
    for project, url in (("a", receiver.url), ("b", other.url)):
        lab.restart([Otlp(endpoint_from(url, {}))], Root(lab.inbox, include=(f"{project}/",)))
        lab.pass_time(12, tick=2)
    assert ticks(other) == [6]


def test_projects_that_an_older_release_kept_as_one_send_nothing_again(lab, receiver, other):
    receiver.respond = lambda _: Reply()
    for project in "ab":
        watch(lab, project, receiver.url)
    with closing(sqlite3.connect(lab.state.path)) as db, db:
        db.execute("UPDATE destinations SET roots = NULL, address = ?", [f"{other.url}/v1/traces"])
    for _ in range(2):
        watch(lab, "a", receiver.url)
        watch(lab, "b", other.url)
    assert (ticks(receiver), ticks(other)) == ([5, 6], [])
