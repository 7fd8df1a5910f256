import socket
import threading
from contextlib import suppress

import pytest
from google.rpc.status_pb2 import Status

from nputrace._config import ConfigError
from nputrace._config.endpoints import endpoint_from
from nputrace._export.delivery import Answer, Verdict
from nputrace._export.otlp.destination import Otlp
from nputrace._export.otlp.encoder import OtlpEncoder
from nputrace._export.retry_policy import DeliveryPolicy
from tests.support import xcore
from tests.support.processes import free_ports
from tests.support.receiver import Reply, partial_success
from tests.support.trees import encoded, inference, span, traces_of

[BATCH] = encoded(OtlpEncoder(), traces_of(inference(99, None, *[span(1)] * 9)))
TYPES = ["text/plain", "text/html", "application/json", "application/x-protobuf"]


def send(url, **variables):
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    return Otlp(endpoint_from(url, environ)).send(BATCH)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (Reply(), Verdict.ACCEPTED),
        (Reply(200, b"{}", {"Content-Type": "application/json"}), Verdict.ACCEPTED),
        (Reply(200, b"<h1>Sign in</h1>", {"Content-Type": "text/html"}), Verdict.BLOCKED),
        (Reply(200, b"\n<!doctype html><p>Sign in", {}), Verdict.BLOCKED),
        (Reply(200, b"Sign in <form></form>", {"Content-Type": "Text/HTML"}), Verdict.BLOCKED),
        (Reply(200, b"OK", {}), Verdict.ACCEPTED),
        *((Reply(200, b"OK", {"Content-Type": kind}), Verdict.ACCEPTED) for kind in TYPES),
        (Reply(307, b"", {"Location": "/login"}), Verdict.BLOCKED),
        *((Reply(status), Verdict.RETRY) for status in (429, 502, 503, 504)),
        *((Reply(status), Verdict.BLOCKED) for status in (401, 403, 404)),
        (Reply(400), Verdict.REFUSED),
        (Reply(400, b"Client sent an HTTP request to an HTTPS server."), Verdict.BLOCKED),
        (Reply(400, b"spans of HTTPS calls need url.full"), Verdict.REFUSED),
        *((Reply(status), Verdict.SERVER_ERROR) for status in (402, 408, 431, 500, 507)),
        (Reply(413), Verdict.TOO_LARGE),
        (Reply(400, b"http: request body too large"), Verdict.TOO_LARGE),
    ],
)
def test_only_a_real_success_counts(receiver, reply, verdict):
    receiver.respond = lambda body: reply
    assert send(receiver.url).verdict is verdict
    assert len(receiver.requests) == 1


def test_a_tls_failure_keeps_the_batch(receiver):
    answer = send(receiver.url.replace("http:", "https:"))
    assert (answer.verdict, "TLS" in answer.message) == (Verdict.BLOCKED, True)


def test_partial_success_is_counted(receiver):
    receiver.respond = lambda _: partial_success(3, "hunter2 is too old")
    answer = send(receiver.url, HEADERS="authorization=Bearer hunter2")
    assert answer == Answer(Verdict.ACCEPTED, "*** is too old", 3)


@pytest.mark.parametrize("content_type", [*TYPES, "Application/JSON"])
def test_rejected_spans_are_counted_whatever_type_their_json_has(receiver, content_type):
    body = b'{"partialSuccess": {"rejectedSpans": "3", "errorMessage": "too old"}}'
    receiver.respond = lambda _: Reply(200, body, {"Content-Type": content_type})
    assert send(receiver.url) == Answer(Verdict.ACCEPTED, "too old", 3)


def test_retry_after_is_honoured(receiver):
    receiver.respond = lambda _: Reply(429, b"", {"Retry-After": "45"})
    assert DeliveryPolicy().backoff_s(send(receiver.url)) == 45


def test_secrets_are_sent_and_never_shown(receiver):
    url = receiver.url.replace("//", "//user:hunter2@") + "?key=hunter2"
    send(url, HEADERS="X-Team=a%20b, x-key = 1=2", COMPRESSION="none")
    [(path, headers)] = receiver.requests
    assert path == "/v1/traces?key=hunter2"
    assert (headers["x-team"], headers["x-key"], headers["content-encoding"]) == (
        "a b",
        "1=2",
        None,
    )
    assert headers["authorization"] == "Basic dXNlcjpodW50ZXIy"
    assert str(endpoint_from(url, {})) == f"{receiver.url}/v1/traces"
    answer = send(f"http://127.0.0.1:{free_ports(1)[0]}?key=hunter2")
    assert (answer.verdict, "hunter2" in answer.message) == (Verdict.RETRY, False)


@pytest.mark.parametrize(
    ("flag", "variables", "url"),
    [
        ("http://a:4318", {}, "http://a:4318/v1/traces"),
        ("http://a/otlp/", {}, "http://a/otlp/v1/traces"),
        ("http://a/v1/traces", {"TRACES_ENDPOINT": "http://b"}, "http://a/v1/traces"),
        (None, {"ENDPOINT": "http://a", "TRACES_ENDPOINT": ""}, "http://a/v1/traces"),
        (None, {"ENDPOINT": "http://a", "TRACES_ENDPOINT": "http://b/x"}, "http://b/x"),
    ],
)
def test_which_url_wins(flag, variables, url):
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    assert endpoint_from(flag, environ).url == url


@pytest.mark.parametrize(("name", "value"), [("TIMEOUT", "1s"), ("HEADERS", "Bearer hunter2")])
def test_a_wrong_variable_is_named(name, value):
    with pytest.raises(ConfigError, match=name) as raised:
        endpoint_from("http://a", {f"OTEL_EXPORTER_OTLP_{name}": value})
    assert "hunter2" not in str(raised.value)


def test_an_unknown_enum_value_is_ignored_with_a_warning(caplog):
    variables = {"TRACES_PROTOCOL": "thrift", "PROTOCOL": "HTTP/JSON", "COMPRESSION": "zstd"}
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    endpoint = endpoint_from("http://a", environ, {"compression": "none"})
    assert (endpoint.protocol, endpoint.gzip) == ("http/json", False)
    assert [message.partition(", and is ignored")[0] for message in caplog.messages] == [
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL is 'thrift'",
        "OTEL_EXPORTER_OTLP_COMPRESSION is 'zstd'",
    ]


def test_a_timeout_of_zero_is_no_limit(receiver):
    assert endpoint_from("http://a", {"OTEL_EXPORTER_OTLP_TIMEOUT": "0"}).timeout_s > 86_400
    assert send(receiver.url, TIMEOUT="0").verdict is Verdict.ACCEPTED


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nServer: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_the_timeout_covers_an_answer_that_trickles_in(start):
    done = threading.Event()

    def trickle():
        with server.accept()[0] as connection, suppress(OSError):
            connection.sendall(start)
            while not done.wait(0.005):
                connection.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=trickle)).start()
        answer = send(f"http://127.0.0.1:{server.getsockname()[1]}", TIMEOUT="200")
        done.set()
        thread.join()
    assert answer == Answer(Verdict.RETRY, "did not answer within 0.2 s")


@pytest.mark.parametrize(
    ("content_type", "body", "reason"),
    [
        (TYPES[3], Status(code=3, message="too old").SerializeToString(), " (too old)"),
        (TYPES[0], Status(code=3, message="too old").SerializeToString(), " (too old)"),
        (TYPES[2], b'{"message": null, "why": "old"}', ' ({"message": null, "why": "old"})'),
        (TYPES[2], b'{"code": 3, "message": "too old"}', " (too old)"),
        (TYPES[2], b'{"error": "too old"}', ' ({"error": "too old"})'),
        (TYPES[0], b"hunter2 is\r\n\x1b[2Jtoo old\n", " (*** is \\x1b[2Jtoo old)"),
        (TYPES[1], b"<html>Bad Request</html>", "; its own log may say why"),
        (TYPES[3], b"\xff\0", "; its own log may say why"),
    ],
)
def test_the_receivers_reason_is_quoted_as_text(receiver, content_type, body, reason):
    receiver.respond = lambda _: Reply(400, body, {"Content-Type": content_type})
    assert send(receiver.url, HEADERS="key=hunter2").message == f"answered 400{reason}"


def test_a_long_reason_leaves_room_for_the_advice(receiver):
    receiver.respond = lambda _: Reply(404, b"no route " * 9000, {})
    message = send(receiver.url).message
    assert (len(message), message[:22]) == (501, "answered 404 (no route")
    assert message.endswith("; check the URL")


def test_the_reason_reaches_the_log_and_the_status(lab, receiver, caplog):
    receiver.respond = lambda _: Reply(400, Status(message="too old").SerializeToString())
    lab.write("a.log", xcore.log())
    lab.pass_time()
    assert "too old" in caplog.text
    assert "too old" in str(lab.status())
