"""Unchanged Python programs under the hook, with the real runtimes and servers."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import urllib3

import nputrace
from nputrace._config import Settings
from nputrace._config.endpoints import endpoint_from
from nputrace._record import hook, program
from nputrace._record.program import Delivery, hooked
from tests.consumers.collector import Collector
from tests.consumers.jaeger import Jaeger
from tests.support import processes
from tests.support.processes import eventually, free_ports, listening, need, running
from tests.support.receiver import Reply

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CALLS = list(range(1, 13))
NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
network (float[n, 256] x) => (float[n, n] y) {
    [turn] turned = Transpose(x)
    [mix] mixed = MatMul(x, turned)
    [squash] y = Tanh(mixed)
}
"""
LOAD = """
import numpy, onnxruntime, os, sys, time
session = onnxruntime.InferenceSession("network.onnx", providers=["CPUExecutionProvider"])
run = lambda: session.run(None, {"x": numpy.ones((1, 256), "float32")})[0].item()
"""
#: Sets a constant of the hook, so that a test need not wait.
SOON = "sys.modules['_nputrace_hook.captures'].ROTATE_AFTER_S = 0\n"


def save(path, text):
    import onnx.parser

    onnx.save(onnx.parser.parse_model(text), path)


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    need(all(map(find_spec, ("onnx", "onnxruntime", "openvino"))), "ONNX Runtime and OpenVINO")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")
    monkeypatch.setattr(program, "_POLL_S", 0.1)
    monkeypatch.chdir(tmp_path)
    save("network.onnx", NETWORK)


def python(*arguments, env=None):
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, timeout=120)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def recorded(*arguments, **options):
    """Return the program's status and output, and the hook's warnings."""
    said = []
    with hooked(Path("out"), said.append, **options) as environment:
        result = python(*arguments, env=environment)
    return result, said


def inferences():
    return [spans for spans in nputrace.read("out") if spans[0].name == "inference"]


def rows_of(spans):
    [tanh] = [span for span in spans if span.name == "Tanh"]
    return json.loads(tanh.attributes["npu.onnxruntime.input_type_shape"][0][len("float") :])[0]


WAYS = "threads tasks pool binding run_async faults terminated own_profile own_profile_dropped"


@pytest.mark.parametrize("way", WAYS.split())
def test_each_inference_is_under_its_own_span_and_the_program_is_unchanged(way):
    arguments = HERE / "hooked_program.py", way, "network.onnx"
    assert recorded(*arguments) == (python(*arguments), [])
    found = sorted((spans[0].parent.span_id, rows_of(spans)) for spans in inferences())
    assert found == [(n, n) for n in CALLS]
    assert not list(Path("out").glob(".*"))


def test_openvino_has_each_latency_under_its_span_and_the_layers_once():
    arguments = HERE / "hooked_program.py", "openvino", "network.onnx"
    assert recorded(*arguments) == (python(*arguments), [])
    assert sorted(root.parent.span_id for [root] in inferences()) == CALLS
    [[_, *layers]] = [spans for spans in nputrace.read("out") if len(spans) > 1]
    assert {layer.attributes["npu.timing"] for layer in layers} == {"averaged"}
    assert "MatMul" in {layer.attributes["npu.op.type"] for layer in layers}
    [summary] = nputrace.summary("out")
    assert (summary.model, summary.inferences) == ("network", 12)


def test_rotation_loses_no_call_and_is_one_run_without_secrets(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    threads = "from concurrent.futures import ThreadPoolExecutor as T\n"
    code = LOAD + threads + "print(sum(T(4).map(lambda _: run(), range(1000))))"
    assert recorded("-c", code, "hunter2") == ((0, "1000.0\n", ""), [])
    sidecars = [path.read_text() for path in Path("out").glob("*.nputrace.json")]
    assert len(sidecars) > 1
    assert "hunter2" not in str(sidecars)
    [summary] = nputrace.summary("out")
    assert (summary.inferences, summary.runs) == (1000, 1)


def test_instrument_profiles_a_share_of_the_calls():
    code = f"import nputrace; nputrace.instrument('out', sample=0.1, board='b'){LOAD}"
    assert python("-c", code + "for _ in range(1000): run()") == (0, "", "")
    assert 40 < len(found := inferences()) < 180
    assert found[0][0].resource.attributes["host.name"] == "b"


def test_instrument_does_nothing_under_record():
    recorded("-c", f"import nputrace; nputrace.instrument('other'){LOAD}run()")
    assert (len(inferences()), Path("other").exists()) == (1, False)


def test_a_directory_that_cannot_be_written_only_warns():
    Path("out").touch()
    result, [warning] = recorded("-c", LOAD + "print(run())")
    assert (result, "network is not profiled" in warning) == ((0, "1.0\n", ""), True)


def test_a_model_file_that_is_replaced_does_not_change_the_results():
    save("other.onnx", NETWORK.replace("Tanh", "Neg"))
    code = "os.replace('other.onnx', 'network.onnx'); print({run() for _ in range(400)})"
    result, [warning] = recorded("-c", LOAD + code)
    assert (result, "have changed" in warning) == ((0, "{1.0}\n", ""), True)


@pytest.mark.parametrize("name", ["network.onnx", "network.ort"])
def test_a_model_that_draws_random_numbers_keeps_its_sequence(name):
    save("network.onnx", NETWORK.replace("Tanh", "RandomNormalLike <seed = 1.0>"))
    if name.endswith(".ort"):
        options = f"o = r.SessionOptions(); o.optimized_model_filepath = {name!r}"
        python("-c", f"import onnxruntime as r; {options}; r.InferenceSession('network.onnx', o)")
    code = LOAD.replace("network.onnx", name) + "print([run() for _ in range(20)])"
    result, [warning] = recorded("-c", code, sample=0.5)
    assert (result, "set enable_profiling" in warning) == (python("-c", code), True)


def test_another_sitecustomize_runs_and_the_hook_needs_no_package(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("NAME = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", "site")
    code = "import sys, sitecustomize; print(sitecustomize.NAME, sys.path)"
    assert recorded("-c", code) == (python("-c", code), [])
    modules = "import hook.onnx_sessions, hook.openvino_requests"
    path = f"import sys; sys.path.append({str(Path(hook.__file__).parents[1])!r})"
    assert python("-IS", "-c", f"{path}; {modules}") == (0, "", "")


def test_a_signal_to_the_command_reaches_the_program():
    code = LOAD + "run(); os.kill(os.getppid(), 15); time.sleep(60)"
    assert program.run_program([sys.executable, "-c", code], Path("out"), print) == (143, True)
    assert len(inferences()) == 1


def delivery_to(url, is_temporary=True):
    return Delivery({"otlp": endpoint_from(url, {}, {})}, Settings(), is_temporary)


@pytest.mark.parametrize("is_temporary", [True, False])
def test_an_idle_program_delivers_after_an_outage_and_only_once(receiver, is_temporary):
    receiver.respond, delivery = lambda _: Reply(401), delivery_to(receiver.url, is_temporary)
    code = LOAD + SOON + "run(); sys.stdin.read(); run()"
    with (
        hooked(Path("out"), print, delivery=delivery) as environment,
        subprocess.Popen([sys.executable, "-c", code], env=environment, stdin=subprocess.PIPE),
    ):
        [capture] = eventually(lambda: delivery.undelivered)
        receiver.respond = lambda _: Reply(200)
        eventually(lambda: delivery.delivered and capture.exists() != is_temporary)
    assert (delivery.delivered, delivery.undelivered) == (2, frozenset())
    assert sum(span.tier == "inference" for span in receiver.spans()) == 2
    assert len(list(Path("out").iterdir())) == (0 if is_temporary else 4)


def test_profiling_pauses_while_too_much_is_undelivered(receiver, monkeypatch):
    monkeypatch.setattr(program, "MAX_WAITING_BYTES", 1)
    receiver.respond, delivery = lambda _: Reply(401), delivery_to(receiver.url)
    wait = "while not os.path.exists(os.environ['NPUTRACE_HOOK'] + '/pause'): time.sleep(0.05)\n"
    _, said = recorded("-c", f"{LOAD}{SOON}run()\n{wait}time.sleep(3); run()", delivery=delivery)
    assert (len(inferences()), len(delivery.undelivered)) == (1, 1)
    assert "no calls are profiled" in said[0]


GUNICORN = "gunicorn --no-control-socket -w 2 -k asgi -b 127.0.0.1:{port} hooked_service:app"
UVICORN = "uvicorn --host 127.0.0.1 --port {port} hooked_service:app"


@pytest.mark.parametrize(
    ("server", "is_outermost"),
    [(UVICORN, True), (UVICORN, False), (GUNICORN, True), (f"{GUNICORN} --preload", True)],
)
def test_concurrent_requests_have_their_own_ops_in_jaeger(
    tmp_path, monkeypatch, server, is_outermost
):
    """`is_outermost` says whether the hook or `opentelemetry-instrument` is set up first."""
    [port], instrument = free_ports(1), processes.program("opentelemetry-instrument")
    name, *flags = server.format(port=port).split()
    command = [instrument] * is_outermost + [processes.program(name), *flags]
    with Jaeger(tmp_path) as jaeger, Collector(tmp_path, jaeger.otlp_url) as gateway:
        settings = {"SERVICE_NAME": "shop", "METRICS_EXPORTER": "none", "LOGS_EXPORTER": "none"}
        settings |= {"EXPORTER_OTLP_ENDPOINT": gateway.url(), "BSP_SCHEDULE_DELAY": "50"}
        for key, value in (settings | {"EXPORTER_OTLP_PROTOCOL": "http/protobuf"}).items():
            monkeypatch.setenv(f"OTEL_{key}", value)
        monkeypatch.setenv("PYTHONPATH", str(HERE))
        if not is_outermost:
            path = subprocess.check_output([instrument, "printenv", "PYTHONPATH"], text=True)
            monkeypatch.setenv("PYTHONPATH", path.strip())
        with (
            hooked(Path("out"), pytest.fail, delivery=delivery_to(gateway.url())) as environment,
            running(command, tmp_path / "log", env=environment) as service,
            ThreadPoolExecutor(len(CALLS)) as clients,
        ):
            try:
                eventually(lambda: listening(port))
                urls = (f"http://127.0.0.1:{port}/rows/{n}" for n in CALLS)
                answers = clients.map(lambda url: urllib3.request("GET", url, timeout=60), urls)
                assert [answer.json() for answer in answers] == [n * n for n in CALLS]
                eventually(lambda: len(jaeger.search("shop", {})) == len(CALLS))
            finally:
                service.terminate()
                service.wait(60)
        spans = jaeger.spans()
    by_id, found = {span.span_id: span for span in spans}, []
    for op in (span for span in spans if span.name == "Tanh"):
        root = op
        while root.parent_id:
            root = by_id[root.parent_id]
        path = root.attributes.get("http.target") or root.attributes["url.path"]
        found.append((path, op.attributes["npu.onnxruntime.input_type_shape"][0]))
    assert sorted(found) == sorted((f"/rows/{n}", f"float[{n}, {n}]") for n in CALLS)
    assert not list(Path("out").iterdir())
