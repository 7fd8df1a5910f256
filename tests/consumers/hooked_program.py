"""Run a small model in one of many ways, and print what a test needs to check each call's parent.

usage: hooked_program.py WAY MODEL

The model multiplies a matrix of n rows. Each call has its own n, which is its span's id too.
"""

import asyncio
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
from opentelemetry import trace

WAY, MODEL = sys.argv[1:]
CALLS = range(1, 13)


def span(n, sampled=True):
    context = trace.SpanContext(n, n, False, trace.TraceFlags(int(sampled)))
    return trace.use_span(trace.NonRecordingSpan(context))


def feeds(n):
    return {"x": numpy.full((n, 256), n / 16, "float32")}


def session(profile=None):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    options.enable_profiling, options.profile_file_prefix = bool(profile), profile or ""
    return onnxruntime.InferenceSession(MODEL, options, ["CPUExecutionProvider"])


def run(n, sampled=True):
    with span(n, sampled):
        return float(SESSION.run(None, feeds(n))[0].sum())


def threads():
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(run, CALLS))


def tasks():
    async def request(n):
        with span(n):
            await asyncio.sleep(0)
            outputs = await asyncio.to_thread(SESSION.run, None, feeds(n))
        return float(outputs[0].sum())

    async def serve():
        return await asyncio.gather(*map(request, CALLS))

    return asyncio.run(serve())


def pool():
    """Leaving the pool ends its workers with SIGTERM."""
    first = run(CALLS[0])
    with multiprocessing.get_context("fork").Pool(2) as workers:
        return [first, *workers.map(run, CALLS[1:], 1)]


def binding():
    sums, bound = [], SESSION.io_binding()
    for n in CALLS:
        bound.bind_cpu_input("x", feeds(n)["x"])
        bound.bind_output("y")
        with span(n):
            SESSION.run_with_iobinding(bound)
        sums.append(float(bound.copy_outputs_to_cpu()[0].sum()))
    return sums


def run_async():
    sums, done, inputs = {}, threading.Semaphore(0), {n: feeds(n) for n in CALLS}

    def callback(outputs, n, error):
        sums[n] = float(outputs[0].sum())
        done.release()

    for n in CALLS:
        with span(n):
            SESSION.run_async(None, inputs[n], callback, n)
    for _ in CALLS:
        done.acquire()
    time.sleep(0.1)  # ONNX Runtime aborts if Python ends before a callback has returned
    return sorted(sums.items())


def faults():
    """Calls that fail, or whose span is not sampled, come between the others."""
    random.seed(1)
    results = []
    for n in CALLS:
        results += [run(n), run(n + 100, sampled=False)]
        try:
            SESSION.run(None, {"x": numpy.ones((1, 3), "float32")})
        except Exception as error:
            results.append(repr((error, error.__context__)))
    return results, random.random()


def terminated():
    print(threads(), flush=True)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)


def own_profile():
    global SESSION
    SESSION = session("own")
    sums = threads()
    with open(SESSION.end_profiling()) as profile:  # noqa: PTH123
        return sums, profile.read().count('"model_run"')


def own_profile_dropped():
    global SESSION
    SESSION = session("own")
    sums, SESSION = threads(), None
    return sums


def openvino():
    import openvino

    core, sums = openvino.Core(), {}
    compiled = core.compile_model(core.read_model(MODEL), "CPU", {"NUM_STREAMS": 2})
    request, queue = compiled.create_infer_request(), openvino.AsyncInferQueue(compiled, 2)
    queue.set_callback(lambda done, n: sums.update({n: float(done.get_output_tensor().data.sum())}))
    for n in CALLS:
        with span(n):
            if n <= 2:
                sums[n] = float(compiled(feeds(n))[0].sum())
            elif n <= 5:
                request.start_async(feeds(n))
                request.wait()
                sums[n] = float(request.results[0].sum())
            else:
                queue.start_async(feeds(n), n)
    queue.wait_all()
    with span(100, sampled=False):
        request.infer(feeds(100))
    return sorted(sums.items())


SESSION = None if WAY.startswith("o") else session()
print(globals()[WAY]())
sys.exit(3)
