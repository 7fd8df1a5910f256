"""The daemon among real neighbours: Prometheus, Chromium and systemd's socket."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest
import urllib3
import yaml

from tests.consumers.chromium import browser, perfetto_ui, slices_in
from tests.consumers.prometheus import prometheus
from tests.support import neuron, qnn, xcore
from tests.support.files import write_tree
from tests.support.history import write_night
from tests.support.processes import (
    NPUTRACE,
    PROJECT,
    eventually,
    free_ports,
    nputrace,
    program,
    running,
    serving,
)

pytestmark = pytest.mark.slow

LAB = ("--path-template", "{board}/{model}/*", "--settle", "0")
MARKUP = "<img src=x onerror=alert(1)>"


def test_prometheus_scrapes_it_and_answers_every_query_of_the_dashboard(tmp_path, receiver):
    inbox = write_tree(tmp_path / "inbox", {"xu316/kws/a.log": xcore.log()})
    for night in range(13):  # a board that got slower, and then went silent
        text = xcore.block([(0, "XC_pad", 900 if night < 9 else 1300)])
        write_night(inbox, f"old/pad/{night}.log", 20 - night, text)
    flags = "watch", inbox, *LAB, "--otlp", receiver.url, "--listen", "0"
    with serving(tmp_path / "log", *flags) as (_, url), prometheus(tmp_path, url) as query:
        eventually(lambda: query("count_over_time(npu_inference_duration_seconds_count[1m]) > 1"))
        eventually(lambda: query("npu_latency_change"))
        text = urllib3.request("GET", f"{url}metrics").data
        subprocess.run([program("promtool"), "check", "metrics"], input=text, check=True)
        dashboard = json.loads((PROJECT / "deploy" / "grafana" / "dashboard.json").read_text())
        answers = {}
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                is_lab = re.search("_change|_silent", target["expr"])
                chosen = ".*" if is_lab else "xu316|kws"
                expression = re.sub(r"\$(board|model)", chosen, target["expr"])
                rows = answers[panel["title"]] = query(re.sub(r"\$__\w+", "5m", expression))
                assert rows, expression
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= rows[0][0].keys()
        alerts = yaml.safe_load((PROJECT / "deploy" / "prometheus" / "alerts.yml").read_text())
        for rule in alerts["groups"][0]["rules"]:
            assert all(map(query, re.findall(r"\bnpu(?:trace)?_\w+(?<!_model)\b", rule["expr"])))
            fires = rule["alert"] in ("NpuBoardSilent", "NpuInferenceSlower")
            assert len(query(rule["expr"])) == fires

    assert answers["Mean latency"][0][1] == pytest.approx(0.00083)
    assert answers["Fallback time"] == [
        ({"host_name": "xu316", "npu_model": "kws"}, pytest.approx(2 * 0.000301))
    ]
    assert [
        (labels["npu_op_type"], round(s * 1e6)) for labels, s in answers["Op time by type"]
    ] == [
        ("OP_XC_conv2d_v2", 1040),
        ("OP_DEPTHWISE_CONV_2D", 602),
        ("OP_XC_pad", 18),
    ]


def test_the_page_shows_text_as_text_and_its_button_opens_perfetto(tmp_path, receiver):
    inbox = write_tree(tmp_path / "inbox", {f"{MARKUP}/yolo/\x1b{MARKUP}": neuron.report()})
    flags = ["watch", inbox, *LAB, "--chrome", tmp_path / "traces", "--otlp", receiver.url]
    flags += [
        "--to",
        "perfetto",
        "--listen",
        "0",
        "--trace-url",
        "http://127.0.0.1:1/trace/{trace_id}",
    ]
    with (
        perfetto_ui() as ui,
        serving(log := tmp_path / "log", *flags, "--perfetto-url", ui) as (_, url),
        browser(url, ui) as context,
    ):
        eventually(lambda: "sent to" in log.read_text())
        (page := context.new_page()).goto(url)
        page.get_by_role("link", name=f"{MARKUP}/yolo/\\x1b{MARKUP}").click()
        assert page.locator("img").count() == 0
        link = page.get_by_role("link", name="Open in Jaeger").get_attribute("href")
        assert link in {f"http://127.0.0.1:1/trace/{r.trace_id}" for r in receiver.inferences()}
        with context.expect_page() as opened:
            page.get_by_text("Open in Perfetto").click()
        assert slices_in(opened.value) == len(receiver.spans())


@pytest.mark.parametrize(
    ("kind", "suffix"), [("chrome", ".perfetto.json"), ("perfetto", ".pftrace")]
)
def test_view_opens_on_an_inference_with_no_click_and_offers_the_trace(
    tmp_path, monkeypatch, kind, suffix
):
    monkeypatch.setenv("BROWSER", "echo opened %s")
    (capture := tmp_path / "profile.csv").write_text(qnn.viewer_csv())  # mostly set-up
    with perfetto_ui() as ui:
        flags = "view", capture, "--to", kind, "--perfetto-url", ui
        with serving(log := tmp_path / "log", *flags) as (_, url), browser(url, ui) as context:
            eventually(lambda: f"opened {url}" in log.read_text())
            (page := context.new_page()).goto(url)
            assert f"{slices_in(page)} spans" in log.read_text()
            frame = page.wait_for_selector("iframe").content_frame()
            frame.wait_for_function("app.trace.timeline.visibleWindow.duration === 2100000")
            frame.wait_for_selector(".pf-track >> text=inferences")
            with page.expect_download() as download:
                page.get_by_role("link", name="Download the trace").click()
            assert download.value.suggested_filename == f"profile.csv{suffix}"
            expected = nputrace("convert", capture, "--to", kind, "-o", "-").stdout
            assert download.value.path().read_bytes() == expected


def test_systemd_hears_that_it_is_ready_alive_and_stopping(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0nputrace-test-{os.getpid()}")
        systemd.settimeout(60)
        variables = {"NOTIFY_SOCKET": f"@nputrace-test-{os.getpid()}", "WATCHDOG_USEC": "1000"}
        command = [*NPUTRACE, "watch", tmp_path / "inbox"]
        with running(command, tmp_path / "log", env=os.environ | variables) as daemon:
            heard = [systemd.recv(200) for _ in range(4)]
            daemon.send_signal(signal.SIGTERM)
            assert daemon.wait(60) == 0
        while (last := systemd.recv(200)) == b"WATCHDOG=1":
            pass
    assert [*heard, last] == [b"READY=1", b"STATUS=watching", *[b"WATCHDOG=1"] * 2, b"STOPPING=1"]


def test_the_dashboards_totals_span_a_restart_of_the_daemon(tmp_path, receiver):
    [port], dashboard = free_ports(1), PROJECT / "deploy" / "grafana" / "dashboard.json"
    [panel] = [
        p for p in json.loads(dashboard.read_text())["panels"] if p["title"] == "Fallback time"
    ]
    total = re.sub(r"\$(board|model)", ".*", panel["targets"][0]["expr"]).replace("$__range", "5m")
    flags = "watch", tmp_path / "inbox", *LAB, "--otlp", receiver.url, "--listen", str(port)
    with prometheus(tmp_path, f"http://127.0.0.1:{port}") as query:
        for night in (1, 2):
            write_tree(tmp_path / "inbox", {f"xu316/kws/{night}.log": xcore.block()})
            with serving(tmp_path / "log", *flags):
                wanted = [pytest.approx(night * 0.000301)]
                eventually(lambda wanted=wanted: [value for _, value in query(total)] == wanted)
