"""Seeded captures for the benchmarks. All their figures are invented."""

import json
import random
from collections import Counter

from tests.benchmarks import long_captures
from tests.support import (
    armnn,
    ascend,
    chrome,
    ethosn,
    litert,
    neuron,
    onnxruntime,
    openvino,
    qnn,
    realistic,
    rknn,
    tensorrt,
    trinity,
)

OPS = 500
_TYPES = ("Conv2D", "BatchMatMulV2", "Add", "Relu", "LayerNorm", "Softmax", "TransData", "Cast")
_RATIOS = ("mac", "vec", "scalar", "mte1", "mte2", "mte3")
CONSTANT_COLUMNS = (
    *("Model Name", "Model ID", "Task ID", "Stream ID", "Op Name", "OP Type", "Task Type"),
    *("Block Dim", "Input Shapes", "Input Data Types", "Output Shapes"),
)
COUNTER_COLUMNS = ("Task Wait Time(us)", *(f"{name}_ratio" for name in _RATIOS), "icache_miss_rate")


def ascend_table(inferences, marked=True):
    """An op summary of 500 ops an inference, on two streams, with eight counters."""
    chance, us, beginnings = random.Random(1), ascend.us, []

    def shape():
        return ",".join(str(chance.choice([1, 3, 16, 56, 64, 224])) for _ in range(4))

    for n in range(OPS):
        kind, core = chance.choice(_TYPES), ("AI_VECTOR_CORE", "AI_CORE")[n // 50 % 2]
        names = f"demo,1,{n + 1},{2 + n // 250},layer{n // 10}/{kind}_{n},{kind},{core}"
        tensors = f'{chance.choice([1, 8, 24])},"""{shape()};{shape()}""",FLOAT16;FLOAT16'
        beginnings.append(f'{names},{tensors},"""{shape()}"""')
    times = ["Infer ID"] * marked + ["Task Start Time(us)", "Task Duration(us)"]
    yield ",".join([*CONSTANT_COLUMNS, *times, *COUNTER_COLUMNS]) + "\n"
    clock = 1_760_000_000 * 10**9
    for number in range(1, inferences + 1):
        for beginning in beginnings:
            wait, length = chance.randrange(3000), chance.randrange(1500, 300_000)
            ratios = ",".join(f"{chance.random():.3f}" for _ in COUNTER_COLUMNS[1:])
            mark = f"{number}," if marked else ""
            yield f"{beginning},{mark}{us(clock + wait)}\t,{us(length)},{us(wait)},{ratios}\n"
            clock += wait + length


def xcore_log(inferences):
    """Invoke blocks of 500 nodes."""
    chance = random.Random(1)
    names = [chance.choice(["OP_XC_conv2d_v2", "OP_XC_pad", "OP_SOFTMAX"]) for _ in range(OPS)]
    for _ in range(inferences):
        sums = Counter()
        yield "Profiling invoke()...\n"
        for number, name in enumerate(names):
            sums[name] += (ticks := chance.randrange(100, 90_000))
            yield f"node {number:<5} {name:<32} {ticks:<12}\n"
        yield "\nCumulative times for invoke()...\n"
        for name, ticks in sorted(sums.items()):
            yield f"{names.count(name):<5} {name:<32} {ticks:<12} {ticks / 1e5:.2f}ms\n"
        yield f"\nTotal time for invoke() - {sums.total():<10} {sums.total() / 1e5:.2f}ms\n"


def _array(parts):
    yield "["
    for number, part in enumerate(parts):
        yield ("," if number else "") + part.strip()[1:-1]
    yield "]\n"


def ascend_timeline(steps):
    def without_names(text):
        return text.partition(', {"ph": "M"')[0] + "]"

    parts = (without_names(ascend.timeline([step])) for step in range(steps - 1))
    return _array(part for group in (parts, [ascend.timeline([steps - 1])]) for part in group)


def ethosn_dump(inferences):
    stripes = [event for n in range(20) for event in ethosn.shifted(ethosn.STRIPES[2:], n * 600)]
    events = [("InferenceLifetime", 0, 12_200), ("FirmwareInference", 40, 12_100), *stripes]
    return _array(ethosn.dump(ethosn.shifted(events, n * 20_000)) for n in range(inferences))


#: For each reader, a capture of a size in proportion to a number.
READERS = {
    "neuron": lambda n: (neuron.report(start=neuron.START_US + k * 10**5) for k in range(n * 2)),
    "armnn JSON": lambda n: [armnn.simple_profile(n * 20)],
    "armnn event log": lambda n: [
        armnn.event_log(*(("EnqueueWorkload", k * 900, 800, "Unknown") for k in range(n * 40)))
    ],
    "ethosn dump": lambda n: ethosn_dump(n // 2),
    "ethosn converted": lambda n: _array(
        ethosn.converted(ethosn.shifted(ethosn.STRIPES, k * 1000)) for k in range(n * 5)
    ),
    "ethosn 2020": lambda n: [ethosn.trace_of_2020(n * 10)],
    "ascend table": lambda n: ascend_table(n // 2),
    "ascend timeline": lambda n: ascend_timeline(n * 5),
    "ascend database": lambda n: [ascend.database(range(n * 5))],
    "trinity dump": lambda n: [trinity.dump(trinity.INSTRUCTIONS * n * 20, starts=False)],
    "trinity log": lambda n: [trinity.kernel_log()] * n * 5,
    "trinity toolchain": lambda n: [
        json.dumps({"traceEvents": json.loads(trinity.one_trace())["traceEvents"][:3] * n * 20})
    ],
    "xcore": xcore_log,
    "onnxruntime": lambda n: [
        onnxruntime.profile(
            *(one for k in range(n * 10) for one in onnxruntime.run(1000 + k * 200))
        )
    ],
    "litert": lambda n: [litert.log(litert.ROWS * 10, mean_us=None)] * n,
    "rknn": lambda n: [rknn.table(rknn.LAYERS * 10)] * n,
    "qnn": lambda n: [qnn.runtime_csv(0), *[qnn.runtime_rows(ops=qnn.OPS * 15)] * n],
    "qnn summary": lambda n: [qnn.qhas([(f"conv{k}", "Conv2d", k) for k in range(n * 20)])],
    "tensorrt profile": lambda n: [tensorrt.profile(tensorrt.LAYERS * n * 10)],
    "tensorrt times": lambda n: [tensorrt.times((k, k + 1, k + 3) for k in range(n * 10))],
    "openvino": lambda n: [openvino.csv(openvino.NODES * n * 10)],
    "chrome": lambda n: [
        chrome.trace(*(one for k in range(n * 5) for one in chrome.step(k, k * 200)))
    ],
}


def write(path, pieces):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(piece.encode() if isinstance(piece, str) else piece for piece in pieces)
    return path


def _realistic(writer, spans_each):
    def capture(path, spans):
        runs = realistic.inferences([realistic.model()], spans // spans_each)
        return realistic.write(path, writer, runs)

    return capture


def _decoder(path, spans):
    """An ONNX Runtime profile whose shapes grow with each token."""
    models = [realistic.model(tokens=length + 1) for length in range(spans // 302)]
    return realistic.write(path, "onnxruntime", realistic.inferences(models, len(models)))


def _plain(workload, spans_each):
    return lambda path, spans: write(path, workload(spans // spans_each))


def _files(workload, spans_each, suffix):
    """A directory with a file for each piece that the workload yields."""

    def capture(path, spans):
        for number, piece in enumerate(workload(spans // spans_each)):
            write(path / f"{number:04}{suffix}", [piece])
        return path

    return capture


#: Each writes a capture of about so many spans. Only TensorRT's repeats a few ops.
CAPTURES = {
    "RKNN": _realistic("rknn", 520),
    "QNN": _realistic("qnn", 304),
    "Arm NN": _realistic("armnn", 302),
    "ONNX Runtime": _realistic("onnxruntime", 302),
    "PyTorch": _realistic("pytorch", 301),
    "ONNX Runtime, a decoder": _decoder,
    "PyTorch with GPU kernels": _realistic("cuda", 302),
    "Ethos-N": _realistic("ethosn", 306),
    "Neuron": _realistic("neuron", 164),
    "Ascend, 44 columns and a timeline": _realistic("ascend", 305),
    "Ascend, 22 columns alone": _plain(ascend_table, OPS),
    "xcore": _plain(xcore_log, OPS),
    "LiteRT": _plain(long_captures.litert_log, 303),
    "TensorRT": _plain(
        lambda n: [tensorrt.profile(tensorrt.LAYERS * 100)] * n, 100 * len(tensorrt.LAYERS)
    ),
    "trtexec's times": _plain(long_captures.trtexec_times, 4),
    "OpenVINO": _plain(long_captures.openvino_log, 301),
    "Trinity": _plain(long_captures.trinity_dumps, 304),
    "Trinity's kernel log": _plain(long_captures.trinity_log, 502),
    "ExecuTorch": _plain(long_captures.etdump, 356),
    "Ethos-U": _plain(long_captures.vela_log, 308),
    "ST Edge AI": _plain(long_captures.stedgeai_log, 180),
    "TensorFlow Lite Micro": _plain(long_captures.tflm_log, 32),
    "AI Hub": _files(long_captures.aihub_profiles, 405, ".json"),
    "XPlane": _files(long_captures.xplanes, 303, ".xplane.pb"),
    "Hailo": _plain(long_captures.hailo_log, 3),
}
JSON = "ONNX Runtime", "ONNX Runtime, a decoder", "PyTorch", "PyTorch with GPU kernels"
