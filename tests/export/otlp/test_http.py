import pytest

from nputrace._config import ConfigError
from nputrace._config.endpoints import endpoint_from
from nputrace._export.delivery import Answer, DeliveryPolicy, Verdict
from nputrace._export.otlp.destination import Otlp
from nputrace._export.otlp.encoder import OtlpEncoder
from tests.support.processes import free_ports
from tests.support.receiver import Reply, partial_success
from tests.support.trees import encoded, inference, span, traces_of

[BATCH] = encoded(OtlpEncoder(), traces_of(inference(99, None, *[span(1)] * 9)))


def send(url, **variables):
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    return Otlp(endpoint_from(url, environ)).send(BATCH)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (Reply(), Verdict.ACCEPTED),
        (Reply(200, b"{}", {"Content-Type": "application/json"}), Verdict.ACCEPTED),
        (Reply(200, b"<h1>Sign in</h1>", {"Content-Type": "text/html"}), Verdict.BLOCKED),
        (Reply(200, b"it works", {}), Verdict.BLOCKED),
        (Reply(307, b"", {"Location": "/login"}), Verdict.BLOCKED),
        *((Reply(status), Verdict.RETRY) for status in (429, 502, 503, 504)),
        *((Reply(status), Verdict.BLOCKED) for status in (401, 403, 404)),
        *((Reply(status), Verdict.REFUSED) for status in (400, 500)),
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


@pytest.mark.parametrize(
    ("name", "value"), [("PROTOCOL", "thrift"), ("TIMEOUT", "1s"), ("HEADERS", "Bearer hunter2")]
)
def test_a_wrong_variable_is_named(name, value):
    with pytest.raises(ConfigError, match=name) as raised:
        endpoint_from("http://a", {f"OTEL_EXPORTER_OTLP_{name}": value})
    assert "hunter2" not in str(raised.value)
