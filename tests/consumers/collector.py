"""The OpenTelemetry Collector, running deploy/'s configuration."""

import re
from contextlib import ExitStack

import yaml

from tests.support.processes import PROJECT, eventually, free_ports, listening, program, running

_ADDRESS = re.compile(r"0\.0\.0\.0:(\d+)")
_NO_TELEMETRY = {"service": {"telemetry": {"metrics": {"level": "none"}}}}


class Service:
    """A program on the Collector's framework. It can be stopped, and started on the same ports."""

    def __init__(self, name, directory, overrides, environment=None):
        text = (PROJECT / "deploy" / name / f"{name}.yaml").read_text()
        usual = _ADDRESS.findall(text)
        self._ports = dict(zip(map(int, usual), free_ports(len(usual)), strict=True))
        text = _ADDRESS.sub(lambda match: f"127.0.0.1:{self._ports[int(match[1])]}", text)
        self._command = [program(name)]
        for number, content in enumerate([text, yaml.safe_dump(_NO_TELEMETRY | overrides)]):
            (path := directory / f"{name}-{number}.yaml").write_text(content)
            self._command += ["--config", path]
        self._environment = {"OTEL_TRACES_SAMPLER": "always_off", **(environment or {})}
        self._log, self._stack = directory / f"{name}.log", ExitStack()

    def url_of(self, usual_port):
        return f"http://127.0.0.1:{self._ports[usual_port]}"

    def start(self):
        process = self._stack.enter_context(
            running(self._command, self._log, env=self._environment)
        )
        eventually(lambda: process.poll() is not None or all(map(listening, self._ports.values())))
        assert process.poll() is None, self._log.read_text()
        return self

    def stop(self, *_):
        """It is killed, so that it has no chance to pass on what it holds."""
        self._stack.close()

    __enter__, __exit__ = start, stop


class Collector(Service):
    def __init__(self, directory, traces_url, metrics_url=None, **overrides):
        backends = {"TRACES_ENDPOINT": traces_url, "METRICS_ENDPOINT": metrics_url or traces_url}
        super().__init__("collector", directory, overrides, backends)

    def url(self, protocol="http/protobuf"):
        return self.url_of(4317 if protocol == "grpc" else 4318)
