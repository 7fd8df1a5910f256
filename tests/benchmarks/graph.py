"""What `--graph` adds to the CPU time and the memory of a summary."""

from tests.benchmarks.measuring import NPUTRACE, run
from tests.graph import models
from tests.graph.captures import ort_profile

INFERENCES = 5


def graph(directory):
    """Each node is an op. The second model has open dimensions, and computes its own shapes."""
    yield "Model", "Nodes", "Added CPU time", "Added memory"
    networks = {
        "Convolutions": (models.residual_network(blocks=1000), [1, 3, 32, 32]),
        "Attention": (models.attention_network(blocks=200), [1, 64, 32]),
    }
    for title, (model, shape) in networks.items():
        path, capture = model.save(directory / "model.onnx"), directory / "profile.json"
        ops = [(node.name, node.op_type, 10) for node in model.nodes]
        ops[0] += ({"input_type_shape": [{"float": shape}]},)
        capture.write_text(ort_profile(*[ops] * INFERENCES))
        plain = run(NPUTRACE, "summary", capture)
        joined = run(NPUTRACE, "summary", capture, "--graph", path)
        added_s, added_mib = joined.cpu_s - plain.cpu_s, joined.peak_mib - plain.peak_mib
        yield title, f"{len(ops):,}", f"{added_s:.2f} s", f"{added_mib:.0f} MiB"
