"""gRPC, TLS and proxies, against real servers on loopback."""

import select
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
import trustme
from google.protobuf.any_pb2 import Any
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from nputrace._config import ConfigError
from nputrace._config.endpoints import endpoint_from
from nputrace._export.delivery import Answer, Verdict
from nputrace._export.otlp.connection import proxy_for
from nputrace._export.otlp.destination import Otlp
from tests.export.otlp.test_http import BATCH, send
from tests.support.processes import EXAMPLES, free_ports, nputrace
from tests.support.receiver import partial_success, receiver
from tests.support.spans import decode


@contextmanager
def grpc_server(export=lambda request, context: b"", credentials=None, max_bytes=1 << 22):
    method = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    with ThreadPoolExecutor(1) as threads:
        handlers = [grpc.method_handlers_generic_handler(service, method)]
        server = grpc.server(
            threads, handlers, options=[("grpc.max_receive_message_length", max_bytes)]
        )
        if credentials:
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"http{'s' if credentials else ''}://127.0.0.1:{port}"
        finally:
            server.stop(0).wait()


def test_grpc_carries_the_batch_and_its_headers():
    seen = []

    def export(request, context):
        seen.append((request, dict(context.invocation_metadata())["x-team"]))
        return partial_success(2, "too old").body

    with grpc_server(export) as url:
        answer = send(
            url.removeprefix("http://"), PROTOCOL="grpc", INSECURE="true", HEADERS="X-Team=a"
        )
    assert (answer, seen) == (Answer(Verdict.ACCEPTED, "too old", 2), [(BATCH.body, "a")])


@pytest.mark.parametrize(
    ("code", "details", "delay_s", "verdict"),
    [
        ("UNAVAILABLE", "", None, Verdict.RETRY),
        ("UNAVAILABLE", "", 7, Verdict.RETRY),
        ("RESOURCE_EXHAUSTED", "slow down", 7, Verdict.RETRY),
        ("RESOURCE_EXHAUSTED", "quota", None, Verdict.REFUSED),
        ("OUT_OF_RANGE", "message length too large", None, Verdict.TOO_LARGE),
        ("UNAUTHENTICATED", "", None, Verdict.BLOCKED),
        ("INTERNAL", "", None, Verdict.SERVER_ERROR),
        ("INVALID_ARGUMENT", "", None, Verdict.REFUSED),
    ],
)
def test_grpc_codes(code, details, delay_s, verdict):
    def export(request, context):
        if delay_s:
            (detail := Any()).Pack(RetryInfo(retry_delay={"seconds": delay_s}))
            status = Status(details=[detail]).SerializeToString()
            context.set_trailing_metadata([("grpc-status-details-bin", status)])
        context.abort(grpc.StatusCode[code], details)

    with grpc_server(export) as url:
        answer = send(url, PROTOCOL="grpc")
    assert (answer.verdict, answer.retry_after_s) == (verdict, delay_s)


def test_convert_halves_what_a_grpc_server_finds_too_large():
    bodies = []
    with grpc_server(lambda body, _: bodies.append(body) or b"", max_bytes=3000) as url:
        environment = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        assert (
            nputrace("convert", EXAMPLES / "neuron", "--otlp", url, env=environment).returncode == 0
        )
    assert (len(bodies) > 2, len(decode(b"".join(bodies)))) == (True, 47)


def test_an_absent_grpc_server_is_an_outage():
    assert send(f"http://127.0.0.1:{free_ports(1)[0]}", PROTOCOL="grpc").verdict is Verdict.RETRY


class Certificates:
    def __init__(self, directory):
        self._authority = trustme.CA()
        self._server, client = map(self._authority.issue_cert, ("127.0.0.1", "board"))
        blobs = {
            "CERTIFICATE": self._authority.cert_pem,
            "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
            "CLIENT_KEY": client.private_key_pem,
        }
        self.variables = {name: str(directory / name) for name in blobs}
        for name, blob in blobs.items():
            blob.write_to_path(self.variables[name])

    @contextmanager
    def server(self, protocol, mutual):
        if protocol == "grpc":
            pair = self._server.private_key_pem.bytes(), self._server.cert_chain_pems[0].bytes()
            trusted = self._authority.cert_pem.bytes()
            with grpc_server(
                credentials=grpc.ssl_server_credentials([pair], trusted, mutual)
            ) as url:
                yield url
            return
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._server.configure_cert(context)
        self._authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
        with receiver(context) as running:
            yield running.url


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)


@pytest.mark.parametrize("mutual", [False, True])
@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_tls(certificates, protocol, mutual):
    variables = certificates.variables
    with certificates.server(protocol, mutual) as url:
        verdicts = [
            send(url, PROTOCOL=protocol, **chosen).verdict
            for chosen in ({}, {"CERTIFICATE": variables["CERTIFICATE"]}, variables)
        ]
    assert [verdict is Verdict.ACCEPTED for verdict in verdicts] == [False, not mutual, True]
    assert set(verdicts) <= {Verdict.ACCEPTED, Verdict.BLOCKED, Verdict.RETRY}  # all keep it


@pytest.mark.parametrize(
    ("name", "other"), [("CERTIFICATE", "CLIENT_KEY"), ("CLIENT_KEY", "CERTIFICATE")]
)
def test_a_wrong_certificate_file_stops_the_start(certificates, name, other):
    variables = certificates.variables
    with pytest.raises(ConfigError, match="PEM"):
        send("https://127.0.0.1", **{**variables, name: variables[other]})


@pytest.fixture
def tunnel():
    """A proxy that tunnels to loopback, and answers POST itself. Gives its URL and the headers."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            seen.append(self.headers)
            with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as target:
                self.send_response(200)
                self.end_headers()
                other = {target: self.connection, self.connection: target}
                with suppress(OSError):
                    while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                        other[ready].sendall(data)

        def do_POST(self):
            seen.append(self.headers)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://user:secret@127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_tls_through_a_proxy(certificates, tunnel, monkeypatch, protocol):
    monkeypatch.setenv("https_proxy", tunnel[0])
    with certificates.server(protocol, mutual=True) as url:
        assert send(url, PROTOCOL=protocol, **certificates.variables).verdict is Verdict.ACCEPTED
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert send(url, PROTOCOL=protocol, **certificates.variables).verdict is Verdict.ACCEPTED
    assert [headers["proxy-authorization"] for headers in tunnel[1]] == ["Basic dXNlcjpzZWNyZXQ="]


def test_plain_http_through_a_proxy(monkeypatch):
    target = f"http://127.0.0.1:{free_ports(1)[0]}"
    with receiver() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert send(target).verdict is Verdict.ACCEPTED
    assert proxy.requests[0][0] == f"{target}/v1/traces"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize(
    ("variables", "setting", "proxied"),
    [
        ({"HTTP_PROXY": True}, None, True),
        ({"http_proxy": True, "NO_PROXY": "10.0.0.0/8, 127.0.0.0/8"}, None, False),
        ({"HTTP_PROXY": True, "no_proxy": "10.0.0.0/8,::1,27.0.0.1"}, None, True),
        ({"HTTP_PROXY": True, "NO_PROXY": "lab *"}, None, False),
        ({"https_proxy": True}, None, False),
        ({"http_proxy": True}, "", False),
        ({"no_proxy": "127.0.0.1"}, True, True),
    ],
)
def test_both_transports_choose_the_same_proxy(
    tunnel, monkeypatch, protocol, variables, setting, proxied
):
    url, seen = tunnel
    for name, value in variables.items():
        monkeypatch.setenv(name, url if value is True else value)
    table = {"protocol": protocol, "proxy": url if setting else setting}
    with grpc_server() if protocol == "grpc" else receiver() as target:
        endpoint = endpoint_from(getattr(target, "url", target), {}, table)
        assert Otlp(endpoint).send(BATCH).verdict is Verdict.ACCEPTED
    assert len(seen) == proxied


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [("*", False), (".lab", False), ("*.lab", False), ("OTEL.lab:4318", False), ("*.ab", True)],
)
def test_no_proxy_matches_a_domain_however_it_is_written(monkeypatch, no_proxy, proxied):
    monkeypatch.setenv("http_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert bool(proxy_for(endpoint_from("http://otel.lab:4318", {}))) == proxied
