"""Any op name survives every reader, also one that looks like something a reader forgives."""

import io
import json
import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._input.source import Source
from nputrace._model.diagnostics import Diagnostics
from tests.support import (
    aihub,
    armnn,
    ascend,
    chrome,
    ethosn,
    ethosu,
    litert,
    neuron,
    onnxruntime,
    openvino,
    qnn,
    rknn,
    stedgeai,
    tensorrt,
    tflm,
    trinity,
    xcore,
)

LOOKALIKES = [
    # A logger's prefix
    *("D/conv1/Conv2D:0", "W/dense: bias", "I/stem( 12): x", "INFO: x", "INFO:x", "12:30:45"),
    *("12:30:45 x", "[1.5] x", "[12:30:45]x", "[I] x", "6,1,2,-;x", "subgraph1: x"),
    # A total
    *("Total", "total", "Mean", "Sum", "Average", "合计", "Total time: 1.0 milliseconds"),
    # A header or a banner
    *("Op Name", "layerName", "node type first", "Layer", "Name", "EXECUTED", "ROOT"),
    *("=== Run Order ===", "Init Stats:", "NetRun", "Performance", "FullName"),
    # A number, or nothing
    *("0", "17", "1.0", "1e3", "007", "-1", "50% 50%", "1.50 2.50", "nan", "true", "NULL"),
    # Punctuation
    *("a,b", "a;b", "a|b", "a\u2013b", "it\u2019s", "a (b)", "#1"),
    *('a"b', 'a "b" c', "'a'", "a\\k", "a  b", "a   1.5  b"),
]
NAMES = st.lists(
    st.sampled_from(LOOKALIKES) | st.text("abZ019_./:-", min_size=1, max_size=6),
    min_size=1,
    max_size=2,
).map("".join)


def _ascend(name, first=False, **columns):
    rows = ascend.op_rows(**columns)
    rows = [{"Op Name": "", **row} if first else row for row in rows]
    return ascend.table([row | {"Op Name": name} if row["Task ID"] else row for row in rows])


def _neuron(name):
    start = neuron.START_US
    steps = {name: [(start + 10, 500)], "Bind": [(start + 600, 700)]}
    outer = neuron.timed_table(neuron.LEVEL_1, 1, {"Inference": [(start, 2000)]})
    return outer + neuron.timed_table(neuron.LEVEL_2, 1, steps)


def _openvino(name):
    return [*openvino.NODES[:1], (name, "EXECUTED", "Convolution", 1.25), *openvino.NODES[2:]]


def _rknn(name):
    return [(*row[:5], name) if row[0] == "ConvRelu" else row for row in rknn.LAYERS]


def _trinity(name):
    return [(name, *row[1:]) if row[0] == "CONV_I8" else row for row in trinity.INSTRUCTIONS]


def _tensorrt(name):
    return [("first", 0.5), (name, 0.5), ("last", 2)]


def _litert(name, **layout):
    return litert.block([("CONV_2D", 1, 1, f"[{name}]:0"), *litert.ROWS], **layout)


def _qnn_text(text, name):
    return text.replace("/stem/Conv_3", name)


def _in_json(text, old, name):
    return text.replace(json.dumps(old), json.dumps(name))


#: By format and layout, a capture with one op of a given name.
CAPTURES = {
    "neuron": _neuron,
    "armnn": lambda name: armnn.profile(armnn.event(name, [(1010, 100)])),
    "armnn events": lambda name: armnn.event_log(
        ("EnqueueWorkload", 5000, 500, "Unknown"), (name, 5010, 100, "CpuRef")
    ),
    "ethosn": lambda name: _in_json(ethosn.converted(), "CONVOLUTION", name),
    "ascend": _ascend,
    "ascend name first": lambda name: _ascend(name, first=True, Context_ID=""),
    "trinity": lambda name: trinity.dump(_trinity(name), npu_mhz=500, dsp_mhz=500),
    "trinity log": lambda name: trinity.kernel_log(_trinity(name)),
    "xcore": lambda name: xcore.block([(0, name.removeprefix("OP_"), 900), *xcore.NODES[1:]]),
    "onnxruntime": lambda name: onnxruntime.profile().replace("/stem/Conv", name),
    "litert": _litert,
    "litert csv": lambda name: _litert(name, csv=True),
    "rknn": lambda name: rknn.table(_rknn(name)),
    "rknn 1.x": lambda name: rknn.table_of_1x(_rknn(name)),
    "qnn": lambda name: qnn.runtime_rows(ops=[(f"{name}:OpId_17", 6000), *qnn.OPS]),
    "qnn averages": lambda name: _qnn_text(qnn.viewer_text(), name),
    "qnn listed": lambda name: _qnn_text(qnn.listed_text(indent=""), name),
    "qnn op trace": qnn.op_trace,
    "tensorrt": lambda name: tensorrt.profile(_tensorrt(name)),
    "tensorrt printed": lambda name: tensorrt.logged(*tensorrt.true_table(_tensorrt(name))),
    "tensorrt pasted": lambda name: "\n".join(tensorrt.true_table(_tensorrt(name))),
    "openvino": lambda name: openvino.csv(_openvino(name)),
    "openvino json": lambda name: openvino.as_json(_openvino(name)),
    "openvino printed": lambda name: openvino.printed(_openvino(name)),
    "tflm": lambda name: tflm.log([(name, 900), *tflm.OPS]),
    "ethosu": lambda name: ethosu.console([(*ethosu.OPS[0][:5], name), *ethosu.OPS[1:]]),
    "stedgeai": lambda name: stedgeai.report([("epoch", 160, name), *stedgeai.EPOCHS]),
    "aihub": lambda name: aihub.profile(layers=[(name, "CONV_2D", "NPU", 400)]),
    "chrome": lambda name: _in_json(chrome.trace(), "aten::linear", name),
}
#: These print identifiers from their own source code, which have no spaces.
IDENTIFIERS = {
    "tflm": lambda name: "OP_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper(),
    "xcore": lambda name: "OP_" + name.replace(" ", "_"),
    "trinity log": lambda name: name.replace(" ", "_"),
}
LOGCAT = "11-14 16:31:58.793  9189  9190 I bench   : "


def walk(span):
    return [span, *(inner for child in span.children for inner in walk(child))]


@cache
def described(layout, name, prefix):
    """The capture's spans, its diagnostics, and the positions of the spans that have this name."""
    content = io.BytesIO(neuron.prefixed(CAPTURES[layout](name), prefix).encode())
    diagnostics = Diagnostics("capture")
    records = registry.read(Source(content, None, 0), Settings(), diagnostics)
    spans = [span for record in records for span in walk(record.root)]
    named = {
        n
        for n, span in enumerate(spans)
        if name in (span.op.name, *dict(span.op.attributes).values())
    }
    return (
        [(span.op.tier, span.duration_ns) for span in spans],
        [d.code for d in diagnostics],
        named,
    )


def fault(layout, name, prefix=""):
    """What differs from the same capture with a harmless name, if anything does."""
    if layout.startswith("ascend") and name in ("nan", "NULL"):
        return None  # what pandas and databases write for a name that is missing
    if layout == "neuron" and "  " in name:
        return None  # its columns are parted by runs of spaces, and its steps have fixed names
    printable = IDENTIFIERS.get(layout, str)
    name = printable(name)
    times, codes, named = described(layout, printable("plain"), prefix)
    assert named
    got_times, got_codes, got_named = described(layout, name, prefix)
    if (got_times, got_codes) != (times, codes):
        return f"{name!r} changes the spans or warns: {list(map(str, got_codes))}"
    return None if named <= got_named else f"{name!r} is lost"


def test_every_format_is_covered():
    """Hailo has no ops, and the binary formats store each name with its length."""
    exempt = {"hailo", "executorch", "xplane"}
    assert {layout.split()[0] for layout in CAPTURES} | exempt == set(registry.FORMATS)


@pytest.mark.parametrize("layout", CAPTURES)
def test_names_that_look_like_something_else(layout):
    assert [found for name in LOOKALIKES if (found := fault(layout, name))] == []


@pytest.mark.parametrize("layout", CAPTURES)
@settings(max_examples=12)
@given(name=NAMES, prefix=st.sampled_from(["", LOGCAT, "[  512.345678] "]))
def test_any_name_with_or_without_a_logger(layout, name, prefix):
    assert fault(layout, name, prefix) is None
