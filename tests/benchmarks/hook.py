"""What the hook costs a program: the time of its calls, and its memory over a long run.

usage: python -m tests.benchmarks.hook overhead|memory [SECONDS]

It downloads Xenova/all-MiniLM-L6-v2 with the package huggingface_hub, and runs it on 32 tokens.

`overhead` samples 1% of the calls. One process turns the hook's patch on and off between blocks of
calls, so that a change in the machine's speed hits both alike. `memory` profiles every call, and
delivers the captures to a collector that only acknowledges.
"""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy

import nputrace
from nputrace._config import Settings
from nputrace._config.endpoints import endpoint_from
from nputrace._record.hook.captures import ProfiledModel
from nputrace._record.program import Delivery, _size_of, hooked
from tests.benchmarks.measuring import collector, memory_mib

NAMES = "input_ids", "attention_mask", "token_type_ids"
FEEDS = {name: numpy.ones((1, 32), "int64") for name in NAMES}
BLOCK = 5


def onnx_runtime(model, threads):
    """Return the patched class, its method's name, and a function that loads the model."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = partial(onnxruntime.InferenceSession, model, options, ["CPUExecutionProvider"])
    native = onnxruntime.capi._pybind_state.InferenceSession
    return native, "run", lambda: partial(session().run, None, FEEDS)


def openvino(model, threads):
    import openvino

    def load():
        compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": threads})
        return partial(compiled.create_infer_request().infer, FEEDS)

    return openvino._pyopenvino.InferRequest, "infer", load


def compare(runtime, model, threads, seconds, directory):
    """Print one row: a plain call, and how much longer an unsampled and a sampled one take."""
    native, name, load = globals()[runtime](model, int(threads))
    plain, unpatched = load(), vars(native)[name]
    nputrace.instrument(directory, sample=0.01)
    ours, patched = load(), vars(native)[name]
    plain = plain if runtime == "openvino" else ours  # only OpenVINO's model is itself altered
    [recorded] = [each for each in gc.get_objects() if ProfiledModel in type(each).__mro__]
    sampled_s, ratios, plain_s = [], [], []

    def block(method, call):
        setattr(native, name, method)
        times_s = []
        for _ in range(BLOCK):
            before = recorded.capture and (recorded.capture, len(recorded.capture.calls))
            began = time.perf_counter()
            call()
            took_s = time.perf_counter() - began
            after = recorded.capture and (recorded.capture, len(recorded.capture.calls))
            (times_s if before == after else sampled_s).append(took_s)
        return statistics.fmean(times_s)

    deadline = time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        first, on, last = block(unpatched, plain), block(patched, ours), block(unpatched, plain)
        ratios.append(2 * on / (first + last))
        plain_s.append(first)
    typical_s = statistics.median(plain_s)
    sampled = statistics.median(sampled_s) / typical_s - 1
    figures = f"{typical_s * 1e3:.2f} | {statistics.median(ratios) - 1:+.1%} | {sampled:+.0%}"
    print(f"| {runtime} | {threads} | {figures} |")


def serve(model, seconds):
    call, deadline = onnx_runtime(model, 1)[2](), time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        call()
        time.sleep(0.02)


def overhead(model, seconds, directory):
    print("| Runtime | Threads | A call, ms | Unsampled | Sampled |\n|---|--:|--:|--:|--:|")
    for runtime, threads in (("onnx_runtime", "1"), ("onnx_runtime", "2"), ("openvino", "1")):
        arguments = "compare", runtime, model, threads, seconds, directory
        subprocess.run([sys.executable, "-m", __spec__.name, *arguments], check=True)


def memory(model, seconds, directory):
    command = [sys.executable, "-m", __spec__.name, "serve", model]
    print("| Peak in | The program, MiB | Captures on disk, MiB |\n|---|--:|--:|")
    with subprocess.Popen([*command, "10"]) as process:
        print(f"| Without the hook | {peaks(process, 9, directory)} |")
    with collector() as (url, _):
        delivery = Delivery({"otlp": endpoint_from(url, {}, {})}, Settings(), is_temporary=True)
        with (
            hooked(directory, print, delivery=delivery) as environment,
            subprocess.Popen([*command, seconds], env=environment) as process,
        ):
            for quarter in range(1, 5):
                print(f"| Quarter {quarter} | {peaks(process, float(seconds) / 4, directory)} |")
    print(f"\n{delivery.delivered} captures delivered, and {len(delivery.undelivered)} not")


def peaks(process, seconds, directory):
    resident_mib, disk_bytes, deadline = 0, 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        resident_mib = max(resident_mib, memory_mib(process.pid, "VmRSS"))
        disk_bytes = max(disk_bytes, _size_of(directory))
        time.sleep(0.05)
    return f"{resident_mib:.0f} | {disk_bytes >> 20}"


def main(name, *arguments):
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1")
    if name in ("compare", "serve"):
        return globals()[name](*arguments)
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    table, seconds = {"overhead": (overhead, "60"), "memory": (memory, "600")}[name]
    with tempfile.TemporaryDirectory(prefix="nputrace-bench-") as directory:
        return table(model, *(arguments or [seconds]), Path(directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
