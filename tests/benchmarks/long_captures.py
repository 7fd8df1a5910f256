"""Long captures of the tools that `realistic.py` has no writer for. Every figure is invented.

Each writer takes how many inferences or benchmark runs to write, and yields text or bytes. A tool
that prints only averages makes a long capture by being run many times into one log.
"""

import json
import random
from collections import Counter
from itertools import accumulate, groupby
from math import prod

from tests.support import (
    aihub,
    ethosu,
    executorch,
    litert,
    openvino,
    realistic,
    stedgeai,
    tflm,
    trinity,
    xplane,
)

_TFLITE_TYPES = {
    "MatMul": "BATCH_MATMUL",
    "Gemm": "FULLY_CONNECTED",
    "LayerNormalization": "MEAN",
}


def _runs(count, ops=300):
    """Each is a list of (node, start, duration) of the invented transformer."""
    return realistic.inferences([realistic.model(ops)], count)


def _tflite_type(node):
    return _TFLITE_TYPES.get(node.type, node.type.upper())


def litert_log(runs):
    """benchmark_model's output with the op profile of 300 ops, and the tables that repeat it."""
    for timed in _runs(runs):
        rows = [
            (_tflite_type(node), ns // 1000 / 1000, 1, f"[{node.name[1:]}]:{node.number}")
            for node, _, ns in timed
        ]
        total_us = round(sum(row[1] for row in rows) * 1000)
        by_type, calls = Counter(), Counter(row[0] for row in rows)
        for kind, ms, *_ in rows:
            by_type[kind] += ms
        yield "STARTING!\nGraph: [models/wren.tflite]\nEnable op profiling: [1]\n"
        yield litert.latency(total_us + 90)
        yield f"Profiling Info for Benchmark Initialization:\n{litert.block(litert.SETUP, runs=1)}"
        yield litert.REGULAR + litert.banner("Run Order") + litert.whole_table(rows) + "\n"
        slowest = sorted(rows, key=lambda row: -row[1])
        yield litert.banner("Top by Computation Time") + litert.whole_table(slowest, keep=slice(10))
        yield f"\nNumber of nodes executed: {len(rows)}\n{litert.banner('Summary by node type')}"
        yield "\t[Node type]\t[count]\t[avg ms]\t[avg %]\t[cdf %]\t[mem KB]\t[times called]\n"
        so_far = 0
        for kind, ms in by_type.most_common():
            so_far += (share := ms * 1e5 / total_us)
            figures = f"{ms:9.3f}\t{share:9.3f}%\t{so_far:9.3f}%\t{0:9.3f}"
            yield f"\t{kind:>24}\t{calls[kind]:9}\t{figures}\t{calls[kind]:9}\n"
        spread = f"first={total_us + 700} curr={total_us} min={total_us - 90} max={total_us + 900}"
        yield f"\nTimings (microseconds): count=180 {spread} avg={total_us} std=70\n"
        yield f"Memory (bytes): count=0\n{len(rows)} nodes observed\n\n"


def openvino_log(runs):
    """benchmark_app's output with `-pc`: 300 layers that ran, and 120 that were fused away."""
    for timed in _runs(runs, 420):
        nodes = [
            (node.name, "NOT_RUN", node.type, 0)
            if node.number % 7 in (3, 5)
            else (node.name, "EXECUTED", node.type, ns // 1000 / 1000)
            for node, _, ns in timed
        ]
        ms = sum(node[3] for node in nodes) + 0.4
        yield "[Step 1/11] Parsing and validating input arguments\n"
        yield "[Step 11/11] Dumping statistics report\n" + openvino.printed(nodes)
        yield "[ INFO ] Execution Devices:['NPU']\n[ INFO ] Count:            400 iterations\n"
        yield f"[ INFO ] Duration:         {ms * 400:.2f} ms\n[ INFO ] Latency:\n"
        for name, more_ms in (("Median", -0.03), ("Average", 0), ("Min", -0.3), ("Max", 2)):
            yield f"[ INFO ]    {name + ':':15}{ms + more_ms:.2f} ms\n"
        yield f"[ INFO ] Throughput:   {1000 / ms:.2f} FPS\n"


def _instructions(timed):
    """Each layer of a Trinity model loads its input, computes, and stores its output."""
    origin = timed[0][1]
    for node, start, cycles in timed:
        size, at, copy = prod(node.output), start - origin, cycles // 8
        name, opcode = ("CONV_I8", 0x14) if node.has_weights else ("ADD_I8", 0x0C)
        if node.type == "Softmax":
            name, opcode = "SOFTMAX_I8", 0x5C
        yield "ADMA_IN", 0x02, copy, at, (size, 0, 0, size)
        yield name, opcode, cycles - 2 * copy - 9, at + copy, (0, 0, size, size)
        yield "ADMA_OUT", 0x03, copy + 9, at + cycles - copy - 9, (0, size, size, 0)


def trinity_dumps(requests):
    """The dumps of 300 instructions that nputrace_trinity.h writes, joined in one file."""
    for request, timed in enumerate(_runs(requests, 100)):
        rows = list(_instructions(timed))
        about = {"req_id": request, "npu_mhz": 1000.0, "dsp_mhz": 1000.0}
        about |= {"start_unix_ns": realistic.UNIX_NS + timed[0][1]}
        total = rows[-1][3] + rows[-1][2]
        dump = json.loads(trinity.dump(rows, total_system_cycles=total, **about))
        for position, layer in enumerate(dump["layers"]):
            layer["visa_exec_seq"] = position
        yield json.dumps(dump).replace('{"name"', '\n {"name"') + "\n"


def trinity_log(requests):
    """The same requests as `dmesg` shows them, in six lines for each instruction."""
    now_us = 10**8
    for timed in _runs(requests, 100):
        rows = list(_instructions(timed))
        for line in trinity.kernel_log(rows, rows[-1][3] + rows[-1][2]).splitlines():
            now_us += 7
            yield f"[{now_us / 1e6:12.6f}] {line}\n"


def trtexec_times(inferences):
    """The times of a model of 2 ms, whose copies are queued while the one before computes."""
    chance, computed = random.Random(1), 200.0
    for number in range(inferences):
        h2d, compute, d2h = (ms * chance.triangular(0.9, 1.3, 1) for ms in (0.06, 2, 0.004))
        began, computed = computed, computed + h2d + compute
        enqueued = began - 1.9 * chance.random()
        spans = {"Enq": (enqueued, 0.3), "H2d": (began, h2d), "Compute": (began + h2d, compute)}
        members = {}
        for word, (start, ms) in (spans | {"D2h": (computed, d2h)}).items():
            members |= {f"start{word}Ms": start, f"end{word}Ms": start + ms}
        members |= {"h2dMs": h2d, "computeMs": compute, "d2hMs": d2h}
        members["latencyMs"] = h2d + compute + d2h
        text = ", ".join(f'"{name}" : {ms:g}' for name, ms in members.items())
        yield (", " if number else "[\n  ") + f"{{ {text} }}\n"
    yield "]\n"


def etdump(inferences):
    """300 ops, of which XNNPACK runs all but the normalisations and the reshapes, in 55 calls."""

    def is_delegated(one):
        return one[0].type not in ("LayerNormalization", "Reshape", "Transpose")

    def events(timed):
        instruction = 0
        for delegated, group in groupby(timed, is_delegated):
            ops = list(group)
            if not delegated:
                for node, start, ns in ops:
                    yield from executorch.kernel(node.type.lower(), start, start + ns, instruction)
                    instruction += 1
                continue
            began, seen = ops[0][1], Counter()
            ends = list(accumulate((ns // 1000 * 1000 for _, _, ns in ops), initial=began + 900))
            for (node, _, _), start, end in zip(ops, ends, ends[1:], strict=False):
                seen[node.type] += 1
                name = f"{node.type} (NC, F32) #{seen[node.type]}"
                yield executorch.delegated(name, start, end, instruction)
            yield executorch.event("DELEGATE_CALL", began, ends[-1] + 2000, instruction)
            instruction += 1
        yield executorch.event("Method::execute", timed[0][1] - 900, sum(timed[-1][1:]) + 4000)

    yield executorch.dump(executorch.load(), *map(events, _runs(inferences)))


def vela_log(compilations):
    """Vela's table of 300 rows, for a sweep of settings that each give other cycles."""
    for timed in _runs(compilations):
        ops = [
            (node.type, "Passthrough", "CPU", 0, 0, node.name)
            if node.number % 99 == 98
            else (node.type, node.type, "NPU", ns // 2, ns // 9 * node.has_weights, node.name)
            for node, _, ns in timed
        ]
        yield ethosu.console(ops)


def stedgeai_log(validations):
    """Validations on an STM32N6 of 150 epochs, of which every eleventh runs in software."""
    for timed in _runs(validations, 150):
        kinds = {"Softmax": "epoch (SW)"}
        yield stedgeai.report(
            [
                (kinds.get(node.type, "epoch"), ns // 1000, f"EpochBlock_{node.number + 1}")
                for node, _, ns in timed
            ]
        )


def tflm_log(inferences):
    """A microcontroller's console: `Log()` of a network of 31 ops, and then its answer."""
    chance = random.Random(1)
    tags = [*["DEPTHWISE_CONV_2D", "CONV_2D"] * 13, "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D"]
    tags += "CONV_2D", "RESHAPE", "SOFTMAX"
    usual = [chance.randrange(90_000, 900_000) if "CONV" in tag else 3000 for tag in tags]
    for _ in range(inferences):
        ticks = (round(n * chance.triangular(0.99, 1.03, 1)) for n in usual)
        text = tflm.log(zip(tags, ticks, strict=True)) + f"person score: {chance.randrange(99)}\n"
        yield text.replace("\n", "\r\n")


def aihub_profiles(jobs):
    """Yield the file of each job, with its 100 inferences and 300 layers."""
    chance = random.Random(1)
    for timed in _runs(jobs):
        layers = [
            (node.name, _tflite_type(node), "CPU" if node.number > 297 else "NPU", ns // 4000)
            for node, _, ns in timed
        ]
        times_us = [chance.randrange(30_000, 90_000), *chance.choices(range(2400, 2900), k=99)]
        yield aihub.profile(times_us, layers, indent=None)


def xplanes(steps, steps_a_file=330):
    """Yield JAX's files from a GPU. Each step launches 150 kernels, and waits for them."""
    python, kernels = [], []
    for step, timed in enumerate(_runs(steps, 150)):
        began, ended = timed[0][1] / 1000, sum(timed[-1][1:]) / 1000
        python.append(xplane.step(step, began - 50, ended - began + 70))
        python.append(xplane.event("PjitFunction(wren)", began - 40, 1000))
        for node, start, ns in timed:
            hlo_op = f"{node.type.lower()}_fusion.{node.number}"
            about = {"correlation_id": step * 150 + node.number + 1, "hlo_op": hlo_op}
            about |= {"tf_op": "XlaModule:", "hlo_module": "jit_wren", "program_id": 15}
            launched = began - 30 + 6 * node.number
            python.append(xplane.event("cuLaunchKernel", launched, 3 + ns % 2000 / 1000, **about))
            about["kernel_details"] = f"regs:32 grid:{node.output[-1]},1,1 block:256,1,1"
            kernels.append(xplane.event(hlo_op.replace(".", "_"), start / 1000, ns / 1000, **about))
        if step + 1 == steps or (step + 1) % steps_a_file == 0:
            device = xplane.plane("/device:GPU:0", {"Stream #7(Compute)": kernels})
            yield xplane.space(device, xplane.plane("/host:CPU", {"python": python}))
            python, kernels = [], []


def hailo_log(runs):
    """`hailortcli run` with both latencies. Each run redraws its progress five times."""
    chance = random.Random(1)
    for _ in range(runs):
        ms = 8.6 * chance.triangular(0.95, 1.1, 1)
        yield "Running streaming inference (wren.hef):\n  Transform data: true\n"
        for second in range(1, 6):
            progress = f"{20 * second}% | {91 * second} | HW Latency: {ms + 0.1 / second:.2f} ms"
            yield "\x1b[F\x1b[2K\r" * (second > 1)
            yield f"Network wren/wren: {progress} | ETA: 00:00:0{5 - second}\n"
        yield "> Inference result:\n Network group: wren\n    Frames count: 455\n"
        yield f"    HW Latency: {ms:.2f} ms\n    Overall Latency: {ms + 2.3:.2f} ms\n"
