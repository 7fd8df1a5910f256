"""An outage or a stop only delays."""

import pytest

from nputrace._config import ConfigError
from nputrace._config.endpoints import endpoint_from
from nputrace._config.precedence import endpoints_from
from nputrace._export.otlp.destination import Otlp
from tests.support.armnn import simple_profile
from tests.support.processes import invoke
from tests.support.receiver import Reply, partial_success
from tests.support.receiver import receiver as another_receiver
from tests.support.spans import decode


@pytest.mark.parametrize("status", [503, 401])
def test_the_queue_outlives_an_outage_a_restart_and_the_file(lab, receiver, caplog, status):
    receiver.respond = lambda _: Reply(status)
    path = lab.write("a.json", simple_profile(2))
    lab.pass_time()
    assert len(list(lab.traces.iterdir())) == 1
    assert f"queued for {receiver.url}" in caplog.text
    assert caplog.text.count(f"answered {status}") == 1
    assert 3 < len(receiver.requests) < 12

    path.unlink()
    receiver.respond = lambda _: Reply()
    lab.restart()
    lab.pass_time()
    assert len(receiver.inferences()) == 2


def test_a_full_queue_pauses_reading_and_drops_nothing(lab, receiver, caplog):
    receiver.respond = lambda _: Reply(503)
    lab.restart(lab.destinations[1:], max_queue_bytes=100)
    for name in "abc":
        lab.write(name, simple_profile(1))
    lab.pass_time()
    assert "is full" in lab.status()["paused"]
    assert lab.counts()["read"] == 3
    receiver.respond = lambda _: Reply()
    lab.pass_time(60)
    assert len(receiver.inferences()) == 3


def test_a_refused_batch_is_set_aside_and_blocks_no_other(lab, receiver, caplog):
    receiver.respond = lambda body: Reply(400 if len(decode(body)) == 3 else 200)
    lab.write("a.json", simple_profile(1))
    lab.write("b.json", simple_profile(2))
    lab.pass_time()
    assert (len(receiver.requests), len(receiver.inferences())) == (2, 2)
    assert "a.json: 3 spans set aside" in caplog.text
    assert "not all accepted by" in caplog.text
    assert (lab.counts()["rejected"], lab.counts()["set_aside"][0]["capture"]) == (3, "a.json")

    receiver.respond = lambda _: Reply()
    assert invoke("retry", "--state", lab.state_directory).returncode == 0
    lab.pass_time()
    assert (len(receiver.inferences()), lab.counts()["accepted"]) == (3, 9)


def test_a_destination_added_later_catches_up_alone(lab, receiver):
    lab.restart(lab.destinations[:1])
    lab.write("a.json", simple_profile(1))
    lab.pass_time()
    [trace] = lab.traces.iterdir()
    written = trace.read_bytes()
    lab.restart()
    lab.pass_time()
    assert (len(receiver.inferences()), trace.read_bytes()) == (1, written)


def queue_up(lab, receiver, sizes):
    receiver.respond = lambda _: Reply(503)
    for number, size in enumerate(sizes):
        lab.write(f"{number}.json", simple_profile(size))
    lab.pass_time(5)
    receiver.requests.clear()


def test_small_batches_share_a_request(lab, receiver):
    queue_up(lab, receiver, [1] * 30)
    receiver.respond = lambda _: Reply()
    lab.pass_time(60)
    assert (len(receiver.requests), len(receiver.inferences())) == (1, 30)


def test_one_bad_batch_in_a_shared_request_costs_only_itself(lab, receiver):
    queue_up(lab, receiver, [1, 2, 1])
    receiver.respond = lambda body: Reply(400 if b"1.json" in body else 200)
    lab.pass_time(60)
    assert (lab.counts()["accepted"], lab.counts()["rejected"]) == (6, 6)


def test_what_is_too_large_is_halved_and_no_half_is_sent_twice(lab, receiver):
    queue_up(lab, receiver, [5, 1])
    receiver.respond = lambda body: Reply(
        413 if len(decode(body)) > 2 else 503 if len(receiver.requests) % 3 == 0 else 200
    )
    lab.pass_time(120)
    assert (len(receiver.inferences()), lab.counts()["accepted"]) == (6, 18)


def test_partial_success_is_counted_and_not_sent_again(lab, receiver):
    receiver.respond = lambda _: partial_success(2, "too old")
    lab.write("a.json", simple_profile(1))
    lab.pass_time()
    counts = lab.counts()
    assert (counts["accepted"], counts["rejected"], len(receiver.requests)) == (1, 2, 1)
    assert counts["last_error"] == "rejected 2 spans: too old (a.json)"


def test_a_receiver_that_asks_for_a_pause_gets_it(lab, receiver):
    receiver.respond = lambda _: Reply(429, b"", {"Retry-After": "50"})
    for name in "ab":
        lab.write(name, simple_profile(1))
        lab.pass_time(20)
    assert len(receiver.requests) == 1


def test_a_named_capture_is_sent_again_with_the_same_ids(lab, receiver):
    path = lab.write("board/a.json", simple_profile(1))
    lab.write("b.json", simple_profile(2))
    lab.pass_time()
    first = [span for span in receiver.spans() if span.trace_id == receiver.spans()[-1].trace_id]
    for name in (path, path.parent, first[0]["npu.capture.id"]):
        receiver.accepted.clear()
        assert invoke("retry", name, "--state", lab.state_directory).returncode == 0
        lab.pass_time()
        assert receiver.spans() == first
    assert len(list(lab.traces.glob("board*"))) == 4
    assert invoke("retry", "nothing.log", "--state", lab.state_directory).returncode == 1


@pytest.mark.parametrize("variables", [{}, {"OTEL_EXPORTER_OTLP_COMPRESSION": "none"}])
def test_a_large_batch_is_queued_compressed_and_can_still_be_halved(lab, receiver, variables):
    lab.restart([Otlp(endpoint_from(receiver.url, variables))], max_queue_bytes=600_000)
    queue_up(lab, receiver, [1500, 1])
    assert (lab.counts()["queued"], lab.status()["paused"]) == (4503, None)
    receiver.respond = lambda body: Reply(413 if len(body) > 300_000 else 200)
    lab.pass_time(60)
    assert sum(map(len, receiver.accepted)) > 600_000
    assert (len(receiver.inferences()), lab.counts()["accepted"]) == (1501, 4503)


@pytest.mark.parametrize("status", [500, 408])
def test_a_run_of_server_errors_is_an_outage(lab, receiver, status):
    lab.restart(lab.destinations[1:], max_queue_bytes=3000)
    receiver.respond = lambda _: Reply(status)
    for number in range(12):
        lab.write(f"{number}.json", simple_profile(1))
    lab.pass_time(1200, tick=10)
    assert ("is full" in lab.status()["paused"], lab.counts()["rejected"]) == (True, 0)
    assert lab.counts()["read"] < 36
    receiver.respond = lambda _: Reply()
    lab.pass_time(60)
    assert (len(receiver.inferences()), lab.counts()["accepted"]) == (12, 36)


def test_a_receiver_that_refuses_everything_loses_nothing(lab, receiver):
    lab.restart(lab.destinations[1:], max_queue_bytes=3000)
    receiver.respond = lambda _: Reply(400)
    for number in range(12):
        lab.write(f"{number}.json", simple_profile(1))
    lab.pass_time(600, tick=10)
    assert "is full" in lab.status()["paused"]
    receiver.respond = lambda _: Reply()
    assert invoke("retry", "--state", lab.state_directory).returncode == 0
    lab.pass_time(60)
    assert (len(receiver.inferences()), lab.counts()["accepted"]) == (12, 36)


@pytest.mark.parametrize("bad", [[0], [2], [0, 1, 3]])
def test_batches_that_alone_cause_server_errors_are_set_aside(lab, receiver, bad):
    queue_up(lab, receiver, [1] * 5)
    receiver.respond = lambda body: Reply(500 if any(b"%d.json" % n in body for n in bad) else 200)
    for later in range(3):
        lab.pass_time(300, tick=5)
        lab.write(f"later{later}", simple_profile(1))
    lab.pass_time(300, tick=5)
    counts = lab.counts()
    assert sorted(aside["capture"] for aside in counts["set_aside"]) == [f"{n}.json" for n in bad]
    assert (counts["queued"], len(receiver.inferences())) == (0, 8 - len(bad))


def test_the_many_batches_of_a_failing_capture_do_not_hold_up_another(lab, receiver):
    receiver.respond = lambda body: Reply(500 if b"bad.log" in body else 200)
    lab.restart(lab.destinations[1:], settle_s=0)
    for number in range(30):
        lab.write("bad.log", simple_profile(1, number * 10**4), "a")
        lab.pass_time(10, tick=10)
    assert lab.counts()["queued_batches"] == 30
    lab.write("good.json", simple_profile(2))
    lab.pass_time(70, tick=2)
    assert len(receiver.inferences()) == 2


def test_a_flaky_receiver_gets_everything(lab, receiver):
    queue_up(lab, receiver, [1] * 20)
    receiver.respond = lambda _: Reply(500 if len(receiver.requests) % 3 else 200)
    lab.pass_time(600, tick=5)
    assert (lab.counts()["accepted"], lab.counts()["rejected"]) == (60, 0)


def restart_with(lab, *urls):
    lab.restart([Otlp(endpoint, name) for name, endpoint in endpoints_from(urls, {}).items()])
    lab.pass_time(12, tick=2)
    collectors = [entry for entry in lab.status()["destinations"] if "http" in entry["address"]]
    return {entry["address"]: entry["name"] for entry in collectors}


@pytest.mark.parametrize("second_was_known", [True, False])
def test_a_queue_follows_its_address_when_flags_are_reordered(lab, receiver, second_was_known):
    with another_receiver() as second:
        receiver.respond = lambda _: Reply(401)
        path = lab.write("a.json", simple_profile(1))
        before = restart_with(lab, receiver.url, *[second.url] * second_was_known)
        path.unlink()
        receiver.respond = lambda _: Reply()
        after = restart_with(lab, second.url, receiver.url)
        assert (len(receiver.inferences()), len(second.inferences())) == (1, second_was_known)
    assert after.items() >= before.items()
    assert after[f"{second.url}/v1/traces"] == f"otlp:{second.url}/v1/traces"


@pytest.mark.parametrize(
    ("before", "after"), [("X", "A"), ("BX", "BA"), ("XB", "BA"), ("BX", "AB"), ("BXC", "CBA")]
)
def test_a_corrected_url_inherits_the_queue_and_the_progress(lab, receiver, before, after):
    """X is a typo for A. B and C are other collectors."""
    with another_receiver() as other:
        urls = {"A": receiver.url, "X": f"{receiver.url}/x", "B": other.url, "C": f"{other.url}/c"}
        receiver.respond = lambda _: Reply(404)
        lab.write("a.json", simple_profile(1))
        names = restart_with(lab, *map(urls.get, before))
        receiver.respond = lambda _: Reply()
        names[f"{urls['A']}/v1/traces"] = names.pop(f"{urls['X']}/v1/traces")
        assert restart_with(lab, *map(urls.get, after)) == names
    assert (len(receiver.inferences()), len(other.accepted)) == (1, len(before) - 1)
    assert not any(entry["queued"] for entry in lab.status()["destinations"])


def test_two_changed_urls_cannot_be_paired_so_their_queues_wait(lab, receiver, caplog):
    receiver.respond = lambda _: Reply(404)
    lab.write("a.json", simple_profile(1))
    restart_with(lab, *(f"{receiver.url}/{path}" for path in "abc"))
    assert len(restart_with(lab, *(f"{receiver.url}/{path}" for path in "ade"))) == 5
    assert caplog.text.count("is not configured; its queue of 3 spans waits") == 2


def test_flags_that_differ_only_in_a_secret_are_not_taken_for_one(receiver):
    with pytest.raises(ConfigError, match="two logins or queries"):
        endpoints_from(tuple(f"{receiver.url}?tenant={name}" for name in "abc"), {})


def test_compressed_batches_share_a_request_of_one_gzip_member(lab, receiver, monkeypatch):
    queue_up(lab, receiver, [100] * 5)
    assert lab.counts()["queued_bytes"] < 100_000
    bodies, send = [], lab.destinations[1].send
    monkeypatch.setattr(
        lab.destinations[1],
        "send",
        lambda batch, *to: bodies.append(batch.body) or send(batch, *to),
    )
    receiver.respond = lambda _: Reply()
    lab.pass_time(60)
    assert ([len(decode(body)) for body in bodies], len(receiver.inferences())) == ([1500], 500)
