"""The TOML file, and what `status` shows of a daemon that was set up with one."""

import json
import re

import pytest

from nputrace._config import schema as file
from tests.support import xcore
from tests.support.armnn import simple_profile
from tests.support.files import write_tree
from tests.support.processes import PROJECT, invoke, nputrace
from tests.support.receiver import Reply, partial_success
from tests.support.receiver import receiver as another_receiver


def watch(path, *flags):
    return nputrace("watch", "--config", path, "--once", *flags)


def test_roots_and_destinations_with_their_own_settings(tmp_path, receiver, monkeypatch):
    with another_receiver() as second:
        text = f"""
            state = "state"
            settle_seconds = 0
            model = "general"
            resource = {{ lab = "b2", rack = "1" }}
            [[watch]]
            path = "one"
            board = "imx"
            exclude = ["*.bak"]
            [[watch]]
            path = "two"
            model = "special"
            [chrome]
            directory = "traces"
            [otlp]
            endpoint = "http://127.0.0.1:1"
            headers = {{ x-team = "file", x-kept = "yes" }}
            [destinations.archive]
            endpoint = "{second.url}"
            compression = "none"
        """
        captures = dict.fromkeys(["one/a", "one/a.bak", "two/b"], simple_profile(1))
        write_tree(tmp_path, {"nputrace.toml": text, **captures})
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=environment")
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "rack=2")
        assert watch(tmp_path / "nputrace.toml").returncode == 0
    shared = {"lab": "b2", "rack": "2"}
    for collector in (receiver, second):
        assert {root["file.name"]: root.resource for root in collector.roots()} == {
            "a": {"service.name": "general", "host.name": "imx", **shared},
            "b": {"service.name": "special", **shared},
        }
    headers = [
        [one.requests[0][1][name] for name in ("x-team", "x-kept")] for one in (receiver, second)
    ]
    assert headers == [["environment", None], [None, None]]
    assert len(list((tmp_path / "traces").iterdir())) == 2
    status = json.loads(invoke("status", "--config", tmp_path / "nputrace.toml", "--json").stdout)
    assert [one["accepted"] for one in status["destinations"]] == [6, 6, 6]


def test_flags_override_the_file(tmp_path, receiver):
    text = 'model = "file"\nsettle_seconds = 999\n[otlp]\nendpoint = "http://127.0.0.1:1"'
    write_tree(tmp_path, {".toml": text, "a": simple_profile(1)})
    flags = [tmp_path, "--model", "flag", "--settle", "0", "--otlp", receiver.url]
    with another_receiver() as second:
        assert watch(tmp_path / ".toml", *flags, "--otlp", second.url).returncode == 0
    assert [one.roots()[0]["npu.model"] for one in (receiver, second)] == ["flag", "flag"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("setle = 1", "unknown key setle; the nearest valid one is settle_seconds"),
        (
            "[otlp]\nendpont = 'x'",
            "unknown key otlp.endpont; the nearest valid one is otlp.endpoint",
        ),
        ("[otlp]\nworkers = 2", "workers belongs above the first table"),
        ("endpoint = 'x'", "endpoint belongs under [otlp]"),
        ("[chrome]\npath = 'x'", "chrome.path; the valid ones are directory, max_mib, to"),
        ("otlp = 'x'", "otlp must be a table: [otlp], with keys such as endpoint"),
        ("watch = ['a']", "watch must be given as [[watch]] tables"),
        ("[resource]\nrack = 5", "resource.rack must be text in quotes"),
        ("[resource]\nhost.arch = 'arm64'", 'such as { "host.arch" ='),
        ("[destinations.b]\nendpoint = 'hunter2'", "destinations.b: the OTLP endpoint must be"),
        pytest.param("workers = " + "9" * 5000, "is not valid TOML", id="a huge number"),
        ("workers = 1.5", "workers must be a whole number from 1 to 256"),
        ("settle_seconds = nan", "settle_seconds must be a number"),
        ("watch = 'a'", "watch must be given as [[watch]] tables"),
        ("[[watch]]\nmodel = 'a'", "watch.path is missing"),
        ("[otlp]\nprotocol = 'udp'", 'otlp.protocol must be "http/protobuf" or'),
        ("[otlp]\nprotocol = 'grpc'", "otlp.endpoint is missing"),
        ("[otlp]\nendpoint = 'https://a'\nclient_key = 'hunter2'", "key file cannot be read"),
        ("[otlp.headers]\nhunter2 = 5", "otlp.headers must be text"),
        ("[destinations.b]\nproxy = ''", "destinations.b.endpoint is missing"),
        ("[destinations.b]\ninsecure = 1", "destinations.b.insecure must be true or false"),
        ("[chrome]\nmax_mib = 1", "chrome.directory is missing"),
        ('state = "a\\u0000"', "state must be a path"),
        ("state = '~nosuchuser/x'", "state begins with ~, but that user has no home"),
        ("format = 'tpu'", "'tpu' is not one of"),
        ("model = hunter2", "line 1"),
    ],
)
def test_a_wrong_file_stops_the_start(tmp_path, text, message):
    done = watch(write_tree(tmp_path, {"a.toml": text}) / "a.toml", tmp_path)
    assert (done.returncode, message in done.stderr, "hunter2" in done.stderr) == (2, True, False)


def test_the_manuals_example_loads_and_every_key_is_in_it(tmp_path):
    page = (PROJECT / "docs" / "reference/configuration.md").read_text()
    (path := tmp_path / "a.toml").write_text(re.findall("```toml\n(.*?)```", page, re.DOTALL)[0])
    assert len(file.load(path)["watch"]) == 2
    tables = file.FILE_KEYS, *(file.TABLES[name] for name in ("otlp", "chrome", "watch"))
    keys = {str(key) for table in tables for key in table}
    assert {key for key in keys if not re.search(rf"[`\[]{key}[`\].]", page)} == set()


@pytest.mark.slow
def test_status_names_every_cause_and_no_secret(tmp_path, receiver, monkeypatch):
    assert invoke("status").returncode == 2
    files = {"good": simple_profile(1), "cut\x1b[2J": simple_profile(1)[:400], "notes": "hello"}
    inbox = write_tree(tmp_path / "inbox", {**files, "open": xcore.block().partition("node 1")[0]})
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-hunter2=hunter2")
    url = receiver.url.replace("//", "//hunter2:hunter2@") + "?key=hunter2"
    logs = ""
    for reply in (Reply(401, b"hunter2"), partial_success(1, "no hunter2")):
        receiver.respond = lambda _, reply=reply: reply
        logs += nputrace("watch", inbox, "--otlp", url, "--once", "--settle", "0").stderr
    text = invoke("status").stdout.decode()
    for expected in (
        "not running",
        "spans: 3 read, 2 accepted, 1 rejected, 0 queued",
        "rejected 1 span: no *** (good)",
        "Waiting for their end (1):",
        "cut\\x1b[2J: the profile that begins on line 2 stops before its end",
        "notes: no known profile",
    ):
        assert expected in text
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".state").rglob("state.sqlite*"))
    assert b"hunter2" not in (logs + text).encode() + invoke("status", "--json").stdout + stored
