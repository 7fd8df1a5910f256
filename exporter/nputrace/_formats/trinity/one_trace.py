"""Parse the Chrome trace of the ONE toolchain's profile step. The file is one inference.

    {"traceEvents": [{"name": "CONV", "ph": "X", "pid": "NPU Operators", "tid": "main",
                      "ts": 13, "dur": 40, "args": {"origin": "0:conv, 1:relu, "}}]}

Events without an `origin` are ignored, and so are the `circle Operators` tracks, which are copies.
"""

import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from nputrace._config import Settings
from nputrace._input.json_stream import JsonText
from nputrace._input.limits import check_held
from nputrace._input.source import Source
from nputrace._input.values import flattened, length_ns, to_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import RawSpan, Record, Tier, Value, shared_op

_ORIGINS = re.compile(r'"origin"\s*:\s*"\d+:')
_ORIGIN = re.compile(r"(\d{1,10}):(.*?)(?:, ?(?=\d+:|$)|$)", re.DOTALL)
_UNKNOWN_NODE = 2**32 - 1
_RESTATED = "circle Operators"  # these tracks show the same work again, by node


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    if not JsonText(source).seek(_ORIGINS):
        return
    text = JsonText(source)
    events = next(text.arrays(lambda event: "ph" in event, diagnostics), ())
    line, cores, times = text.line, dict[str, list[RawSpan]](), list[object]()
    for event in events:
        core, args = str(event.get("pid", "")), event.get("args")
        if isinstance(args, dict) and "origin" in args and not core.startswith(_RESTATED):
            ops = cores.setdefault(core, [])
            try:
                ops.append(_op(event, args))
                times.append((ops[-1].start_ns, ops[-1].duration_ns))
            except (KeyError, ValueError):
                text.warn_of_entry(diagnostics)
            check_held(len(times) * 700, "profile a smaller model", text.line)
    if not times:
        return
    children = []
    for core, ops in filter(itemgetter(1), cores.items()):
        op = shared_op(core, Tier.CORE, lane=core or None, attributes={attr.DEVICE: core})
        children.append(
            RawSpan(op, None, children=sorted(ops, key=lambda span: span.start_ns or 0))
        )
    root = RawSpan(shared_op("inference", Tier.INFERENCE), None, children=children)
    record = Record(root, digest(times), line=line, draft_key="open")
    if text.cut:
        record.key, record.pending, record.error = "open", record.key, "the trace stops early"
    yield record


def _op(event: dict[str, Any], args: dict[str, Any]) -> RawSpan:
    name = str(event.get("name", ""))
    nodes = [(int(n), label) for n, label in _ORIGIN.findall(str(args.pop("origin")))]
    nodes = [node for node in nodes if node[0] != _UNKNOWN_NODE]
    constant: dict[str, Value] = {attr.OP_TYPE: name}
    if nodes:
        constant["npu.trinity.node_ids"] = tuple(node_id for node_id, _ in nodes)
        constant[attr.OP_FUSED] = tuple(label for _, label in nodes)
    constant.update(flattened("npu.trinity", {"track": event.get("tid"), **args}))
    start_ns, duration_ns = to_ns(event["ts"], "us"), length_ns(event["dur"], "us")
    return RawSpan(shared_op(name, Tier.OP, attributes=constant), duration_ns, start_ns)
