"""Each file of deploy/, held against the best tool that needs no container engine."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3
import yaml

from nputrace._cli.watch import watch
from nputrace._config import schema as file
from nputrace._config.precedence import listening_for
from tests.support.armnn import simple_profile
from tests.support.files import write_tree
from tests.support.processes import NPUTRACE, PROJECT, nputrace, program, running, serving

DEPLOY = PROJECT / "deploy"


def output_of(name, *arguments):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def names_in(root):
    return root.resource["service.name"], root.resource.get("host.name")


def manifests(name):
    documents = yaml.safe_load_all((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())
    return {document["kind"]: document for document in documents}


def test_the_unit_is_valid_and_hardened(tmp_path):
    text = (DEPLOY / "systemd" / "nputrace.service").read_text()
    (unit := tmp_path / "nputrace.service").write_text(text.replace("/opt/nputrace", sys.prefix))
    assert "nputrace" not in output_of("systemd-analyze", "verify", unit)
    # Exposure goes from 0 to 100.
    assert "OK" in output_of("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def test_the_example_configuration_runs(tmp_path, receiver):
    text = (DEPLOY / "nputrace.toml").read_text().replace("# detail_", "detail_")
    text = text.replace('"/var/lib/', '"').replace('"/srv/', '"').replace(":9464", ":0")
    files = {"nputrace.toml": text, "captures/imx/yolo/7/a.json": simple_profile(1)}
    flags = "--otlp", receiver.url, "--once", "--settle", "0"
    done = nputrace("watch", "--config", write_tree(tmp_path, files) / "nputrace.toml", *flags)
    [root] = receiver.roots()
    assert (done.returncode, *names_in(root), root["npu.run"]) == (0, "yolo", "imx", "7")


def test_the_dockerfile_is_clean_and_not_root():
    dockerfile = DEPLOY / "container" / "Dockerfile"
    assert output_of("hadolint", dockerfile) == ""
    assert re.findall("^USER (.*)", dockerfile.read_text(), re.MULTILINE) == ["10001:10001"]


def test_compose_mounts_files_that_exist_and_publishes_only_on_loopback():
    command = "--file", DEPLOY / "compose" / "compose.yaml", "config", "--format", "json"
    services = json.loads(output_of("docker-compose", *command))["services"]
    assert services.keys() == {"nputrace", "collector", "jaeger", "prometheus", "grafana"}
    for service in services.values():
        mounts = [one["source"] for one in service.get("volumes", ()) if one["type"] == "bind"]
        assert all(map(os.path.exists, mounts))
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
    settings = file.load(DEPLOY / "compose" / "nputrace.toml")
    assert listening_for({}, settings).allowed_hosts == ("nputrace",)


def test_the_images_are_the_versions_that_the_tests_build():
    modules = PROJECT / "tests" / "consumers" / "go"
    text = "".join(path.read_text() for path in sorted(modules.glob("*/go.mod")))
    collector = re.search(r"collector/otelcol v(\S+)", text)[1]
    # The module is numbered as Jaeger 1, whose 1.63 came out together with 2.0.
    jaeger = int(re.search(r"jaegertracing/jaeger v1\.(\d+)", text)[1]) - 63
    files = [*DEPLOY.rglob("*.yaml"), PROJECT / "docs" / "guides" / "backends.md"]
    images = re.findall(r"(?:otel|jaegertracing)/\S+:\S+", "".join(map(Path.read_text, files)))
    assert set(images) == {
        f"otel/opentelemetry-collector:{collector}",
        f"jaegertracing/jaeger:2.{jaeger}.0",
    }


def test_each_pod_answers_to_the_names_that_its_service_gives_it(tmp_path):
    parts = manifests("statefulset")
    service = parts["Service"]["metadata"]["name"]
    name, text = next(iter(parts["ConfigMap"]["data"].items()))
    (path := tmp_path / name).write_text(text.replace("/captures", str(tmp_path / "share")))
    with serving(tmp_path / "log", "watch", "--config", path, "--listen", "0") as (_, url):
        for host in service, f"{path.stem}.{service}":
            for suffix in "", ".default", ".default.svc", ".default.svc.cluster.local":
                headers = {"Host": f"{host}{suffix}:9464"}
                assert urllib3.request("GET", f"{url}metrics", headers=headers).status == 200
    for name, text in parts["ConfigMap"]["data"].items():
        assert text.count(f"{Path(name).stem}.{service}") == 4


def test_the_manifests_fit_the_kubernetes_schema():
    output = output_of("kubernetes-validate", "--strict", *(DEPLOY / "kubernetes").iterdir())
    assert [" passed for " in line for line in output.splitlines()] == [True] * 7


@pytest.mark.parametrize("kind", ["DaemonSet", "StatefulSet"])
def test_their_arguments_are_ours(kind):
    [container] = manifests(kind.lower())[kind]["spec"]["template"]["spec"]["containers"]
    assert watch.make_context("watch", container["args"][1:]).params["address"] == "0.0.0.0:9464"


@pytest.mark.parametrize("kind", ["DaemonSet", "StatefulSet"])
def test_their_workers_reach_their_own_memory_limit_before_the_containers(kind):
    parts = manifests(kind.lower())
    [container] = parts[kind]["spec"]["template"]["spec"]["containers"]
    limit = container["resources"]["limits"]["memory"]
    limit_mib = int(limit[:-2]) * {"Mi": 1, "Gi": 1024}[limit[-2:]]
    workers = watch.make_context("watch", container["args"][1:]).params["workers"]
    for text in parts["ConfigMap"]["data"].values():
        assert workers * tomllib.loads(text)["worker_memory_mib"] + 150 <= limit_mib


@pytest.mark.slow
def test_three_daemons_with_the_stateful_sets_parts_deliver_every_capture_once(tmp_path, receiver):
    boards = [*(f"board-{number}" for number in range(20)), "spare"]
    names = [f"{board}/yolo-{n}/{n}/run.json" for board in boards for n in (1, 4)]
    share = write_tree(tmp_path / "share", dict.fromkeys([*names, "loose0"], simple_profile(2)))
    parts = manifests("statefulset")["ConfigMap"]["data"]
    assert len(parts) == manifests("statefulset")["StatefulSet"]["spec"]["replicas"] == 3
    with ExitStack() as stack:
        daemons = []
        for name, text in parts.items():
            (path := tmp_path / name).write_text(text.replace("/captures", str(share)))
            flags = "--config", path, "--state", path.with_suffix(""), "--otlp", receiver.url
            command = [*NPUTRACE, "watch", *flags, "--once", "--settle", "0", "--workers", "1"]
            command += ["--listen", "0"]
            daemons.append(stack.enter_context(running(command, path.with_suffix(".log"))))
        assert [daemon.wait(120) for daemon in daemons] == [0, 0, 0]
    found = [(*names_in(root), root.duration) for root in receiver.roots()]
    assert len(found) == len(set(found)) == 2 * (len(names) + 1)
    assert all("sent to" in log.read_text() for log in tmp_path.glob("*.log"))


def test_the_alerts_fire_when_they_should():
    checked = output_of("promtool", "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    assert "7 rules found" in checked
    cases = Path(__file__).with_name("alerts_test.yml")
    assert "SUCCESS" in output_of("promtool", "test", "rules", cases)
