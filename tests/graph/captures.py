"""Profiles of the models in `models`, as each runtime names its ops. All times are invented."""

from click.testing import CliRunner

import nputrace
from nputrace._cli import main
from tests.support import onnxruntime, openvino

#: The name, the type and the microseconds of each op of `residual_network`.
ORT_OPS = [
    ("/stem/Relu_output_0_nchwc", "Conv", 100),
    ("/block.0/act1/Relu_output_0_nchwc", "Conv", 200),
    ("/block.0/conv2/Conv_output_0_nchwc", "Conv", 400),
    ("/pool/GlobalAveragePool_output_0_nchwc", "GlobalAveragePool", 10),
    ("ReorderOutput", "ReorderOutput", 5),
]
OPENVINO_OPS = [
    ("image_abcd_acdb_/stem/Conv/WithoutBiases", "Reorder", 20),
    ("/stem/Conv/WithoutBiases", "Convolution", 50),
    ("/block.0/conv1/Conv/WithoutBiases", "Convolution", 150),
    ("/block.0/conv2/Conv/WithoutBiases", "Convolution", 160),
    ("/block.0/act2/Relu", "Subgraph", 30),
    ("/pool/GlobalAveragePool_output_0", "ReduceMean", 10),
]


def ort_profile(*inferences):
    """Take each inference's ops. A fourth member of an op has further arguments of its event."""
    events, now = [], 1000
    for ops in inferences or [ORT_OPS] * 4:
        start = now
        for index, (name, op_type, length, *more) in enumerate(ops):
            about = {"op_name": op_type, "provider": onnxruntime.CPU, "node_index": str(index)}
            about |= more[0] if more else {}
            events.append(onnxruntime.event(f"{name}_kernel_time", now, length, "Node", **about))
            now += length
        events.append(onnxruntime.event("model_run", start, now - start))
        now += 100
    return onnxruntime.profile(*events)


def openvino_report(ops=OPENVINO_OPS, kernel="jit_f32"):
    rows = [(name, "EXECUTED", op_type, length / 1000) for name, op_type, length in ops]
    return openvino.csv(rows).replace("jit_f32", kernel)


def summary(model, capture, **options):
    (path := model.with_name("capture")).write_text(capture)
    [found] = nputrace.summary(path, graph=model, **options)
    return found


def ops_of(model, capture, **options):
    """Return a summary's ops, by their names."""
    return {op.name: op for op in summary(model, capture, **options).breakdown.ops}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
