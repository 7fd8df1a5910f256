"""Files of each runtime's profiler, as they are written, extended and replaced."""

import json

import pytest

from tests.support import chrome, litert, onnxruntime, openvino, qnn, rknn, tensorrt, xcore

LOGS = {
    "litert": litert.log(),
    "rknn": rknn.FREQUENCIES + rknn.table(),
    "rknn csv": rknn.csv(),
    "qnn": qnn.runtime_csv(1),
    "qnn viewer": qnn.viewer_csv(1),
    "qnn text": qnn.viewer_text(),
    "tensorrt": tensorrt.printed(),
}
FILES = {
    "onnxruntime": onnxruntime.profile(),
    "qnn summary": qnn.qhas(),
    "tensorrt": tensorrt.profile(),
    "tensorrt times": tensorrt.times(),
    "openvino": openvino.csv(),
    "openvino json": openvino.as_json(),
    "chrome": chrome.trace(),
}


def described(roots):
    """All that does not depend on when a trace was read."""
    ignored = ("npu.capture.id", "file.name")
    return sorted(
        (
            root.outline(),
            root.error,
            str({k: v for k, v in root.attributes.items() if k not in ignored}),
        )
        for root in roots
    )


@pytest.mark.parametrize(
    "text", [*(log * 2 for log in LOGS.values()), *FILES.values()], ids=[*LOGS, *FILES]
)
@pytest.mark.parametrize("pieces", [2, 9])
def test_a_file_that_arrives_in_pieces_is_exported_once(lab, receiver, read, text, pieces):
    size = -(-len(text) // pieces)
    for start in range(0, len(text), size):
        lab.write("capture", text[start : start + size], "a")
        lab.pass_time(5)
    lab.pass_time()
    assert described(receiver.roots()) == described(read(text).roots)


@pytest.mark.parametrize("text", LOGS.values(), ids=LOGS)
def test_a_second_run_in_a_log_that_had_rested(lab, receiver, read, text):
    for _ in range(2):
        lab.write("capture", text, "a")
        lab.pass_time()
    assert described(receiver.roots()) == described(read(text * 2).roots)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (openvino.csv(), openvino.csv(openvino.scaled(2))),
        (
            onnxruntime.profile(*onnxruntime.run()),
            onnxruntime.profile(*onnxruntime.run(length=110)),
        ),
        (chrome.trace(chrome.event("a", 0, 5)), chrome.trace(chrome.event("a", 0, 6))),
    ],
    ids=["openvino", "onnxruntime", "chrome"],
)
def test_a_report_that_is_overwritten_is_a_new_inference(lab, receiver, first, second):
    for text in (first, second):
        lab.write("report", text)
        lab.pass_time()
    assert ["npu.revision" in root.attributes for root in receiver.inferences()] == [False] * 2


def test_an_open_chrome_array_that_grows_is_revised(lab, receiver):
    for start, opening in ((0, "["), (10, "")):
        lab.write("trace.json", f"{opening}{json.dumps(chrome.event('a', start, 5))},\n", "a")
        lab.pass_time()
    roots = receiver.roots()
    assert [(len(r.children), r.attributes.get("npu.revision")) for r in roots] == [
        (1, None),
        (2, 1),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_chrome_trace_and_another_report_in_one_log_are_each_sent_once(lab, receiver, order):
    for text in [json.dumps([chrome.event("a", 0, 5)]) + "\n", xcore.block()][::order]:
        lab.write("run.log", text, "a")
        lab.pass_time()
    lab.write("run.log", xcore.block(), "a")
    lab.pass_time()
    formats = sorted(root.attributes["npu.format"] for root in receiver.inferences())
    assert formats == ["chrome", "xcore", "xcore"]


def test_pytorch_renames_its_trace_when_it_is_whole(lab, receiver):
    lab.write("trace.json.tmp", chrome.trace()[:2000])
    lab.pass_time()
    path = lab.write("trace.json.tmp", chrome.trace()[2000:], "a")
    lab.pass_time(3)
    path.rename(path.with_suffix(""))
    lab.pass_time()
    assert [root["npu.inference.id"] for root in receiver.inferences()] == ["1", "2"]
