import json
import re

import pytest

from nputrace._model.records import Tier, shared_op
from tests.support import chrome
from tests.support.processes import nputrace


@pytest.mark.parametrize("values", [(128, 128.0), (256.0, 256), (1, True, 1.0)])
def test_equal_values_of_different_types_make_different_ops(values):
    ops = [shared_op("Conv", Tier.OP, attributes={"size": value}) for value in values]
    assert [type(op.attributes[0][1]) for op in ops] == list(map(type, values))


def test_an_attributes_type_does_not_depend_on_the_file_read_before(read):
    def parameter_size(text):
        common = {"pid": 1, "tid": 1, "ph": "X", "ts": 10, "dur": 5}
        args = {"op_name": "Conv", "parameter_size": text}
        events = [
            {**common, "cat": "Node", "name": "conv_kernel_time", "args": args},
            {**common, "cat": "Session", "name": "model_run"},
        ]
        [root] = read(json.dumps(events)).inferences
        return root.children[0]["npu.onnxruntime.parameter_size"]

    assert [type(parameter_size(text)) for text in ("128.0", "128")] == [float, int]


@pytest.mark.parametrize("kind", ["chrome", "otlp-json"])
def test_a_zero_keeps_its_sign_whichever_came_first(kind):
    zeros = [0.0, -0.0, 0.0, -0.0]
    ops = [shared_op("a", Tier.OP, attributes={"x": zero}) for zero in zeros]
    assert [repr(op.attributes[0][1]) for op in ops] == list(map(repr, zeros))
    events = [chrome.event("op", 10 * n, 5, sign=zero) for n, zero in enumerate(zeros)]
    done = nputrace("convert", "-", "--to", kind, "-o", "-", input=chrome.trace(*events).encode())
    assert re.findall(rb'sign"[^-0]+(-?)0', done.stdout) == [b"", b"-"] * 2
