import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import nputrace
from tests.support import processes, xcore
from tests.support.armnn import simple_profile
from tests.support.files import write_tree
from tests.support.processes import PROJECT
from tests.support.spans import decode


def test_the_readmes_example():
    [example] = re.findall("```python\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    done = subprocess.run([sys.executable, "-c", example], cwd=PROJECT, capture_output=True)
    assert (done.returncode, done.stdout.count(b'"npu.tier"')) == (0, 47)


def test_an_exporter_gets_what_convert_sends(tmp_path):
    failed = xcore.block().partition("\nCumulative")[0]
    caller = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "a=b"}
    files = {"a": xcore.log() + failed, "a.nputrace.json": json.dumps(caller)}
    write_tree(tmp_path, files | {"b": simple_profile(400)})
    exporter = InMemorySpanExporter()
    count = nputrace.export(nputrace.read(tmp_path, board="b7", full_hierarchy=True), exporter)
    flags = "--board", "b7", "--full-hierarchy", "--to", "otlp-proto", "-o", "-"
    sent = decode(processes.nputrace("convert", tmp_path, *flags).stdout)
    handed = decode(encode_spans(exporter.get_finished_spans()).SerializeToString())
    assert [replace(span, size=0) for span in handed] == [replace(span, size=0) for span in sent]
    assert count == len(sent) > 512
    assert all(any(getattr(span, name) for span in sent) for name in ("error", "events", "links"))


def test_an_error_comes_after_all_that_could_be_read(tmp_path, caplog):
    write_tree(tmp_path, {"a": simple_profile(1)[:500], "b": simple_profile(2)})
    write_tree(tmp_path, {"b.nputrace.json": "{"})
    with pytest.raises(nputrace.ReadError, match=r"/a:.*\[cut-short\]"):
        nputrace.export(nputrace.read(tmp_path), exporter := InMemorySpanExporter())
    assert (len(exporter.get_finished_spans()), "[sidecar]" in caplog.text) == (6, True)


def test_wrong_arguments_and_an_empty_directory(tmp_path):
    for arguments in ({"format": "xcor"}, {"clock_mhz": 0}):
        with pytest.raises(ValueError, match=next(iter(arguments))):
            nputrace.read(tmp_path, **arguments)
    with pytest.raises(nputrace.ReadError, match="no capture found"):
        list(nputrace.read(tmp_path))


def test_a_failure_of_the_exporter_is_not_swallowed(tmp_path):
    class Failing(InMemorySpanExporter):
        def export(self, spans):
            return SpanExportResult.FAILURE if self.get_finished_spans() else super().export(spans)

    traces = nputrace.read(write_tree(tmp_path, {"a": simple_profile(400)}))
    with pytest.raises(nputrace.ExportError, match="after taking 512 spans"):
        nputrace.export(traces, Failing())


@pytest.mark.parametrize("link", [False, True])
def test_the_helper_ties_a_capture_to_the_current_span(tmp_path, link):
    capture = tmp_path / "new" / "a.json"
    with TracerProvider().get_tracer("test").start_as_current_span("request") as request:
        nputrace.write_sidecar(capture, run="7", link=link, attributes={"shape": (1, 3)})
    capture.write_text(simple_profile(1))
    [[root, *_]] = nputrace.read(capture)
    tie = root.links[0].context if link else root.parent
    assert (tie.trace_id, tie.span_id) == (request.context.trace_id, request.context.span_id)
    assert request.start_time - 1000 < root.start_time < request.end_time
    assert (root.attributes["npu.run"], root.attributes["shape"]) == ("7", (1, 3))


def test_the_helper_needs_no_span_and_loads_no_reader(tmp_path):
    program = "import nputrace, sys; nputrace.write_sidecar('a', model='m'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "nputrace._formats" not in modules
    written = json.loads((tmp_path / "a.nputrace.json").read_text())
    assert written.keys() == {"version", "model", "start_time"}
