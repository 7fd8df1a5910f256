"""Parse the events of an ONNX Runtime profile.

    [
    {"cat": "Node", "pid": 7, "tid": 7, "dur": 60, "ts": 1004, "ph": "X",
     "name": "stem_kernel_time", "args": {"op_name": "Conv", "provider": "CPUExecutionProvider"}},
    {"cat": "Session", "pid": 7, "tid": 7, "dur": 100, "ts": 1000, "ph": "X", "name": "model_run"}
    ]

Arguments are split into those that stay the same from run to run, and the others. The
`_fence_before` and `_fence_after` events around a node are ignored.
"""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import orjson

from nputrace._input.values import flattened, length_ns, snake_case, to_ns, typed
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Pairs, Value

PREFIX = "npu.onnxruntime"
NODE_SUFFIX = "_kernel_time"

_FENCES = ("_fence_before", "_fence_after")
_SETUP = ("model_loading_", "session_initialization")
_CONSTANT = ("op_name", "provider", "node_index", "parameter_size")
_SHAPES = ("input_type_shape", "output_type_shape")
_VARYING = (*_SHAPES, "activation_size", "output_size", "thread_scheduling_stats")


class EventKind(Enum):
    SETUP = auto()
    RUN = auto()
    EXECUTOR = auto()
    NODE = auto()
    KERNEL = auto()  # on a device, at a time of its own
    CALL = auto()  # any other work on the host


@dataclass(slots=True, eq=False)
class ProfileEvent:
    kind: EventKind
    name: str
    pid: object
    thread: str
    start_ns: int
    end_ns: int
    line: int
    #: The same in every run.
    constant: Pairs
    changing: dict[str, Value]
    #: Among the entries since the last run ended.
    position: int = 0
    children: list["ProfileEvent"] = field(default_factory=list)


def is_profile_event(entry: dict[str, Any]) -> bool:
    name, category = str(entry.get("name")), entry.get("cat")
    if category == "Node":
        return name.endswith((NODE_SUFFIX, *_FENCES))
    return category == "Session" and _kind(name, category) is not EventKind.CALL


def parse(entry: dict[str, Any], line: int) -> ProfileEvent | None:
    """Parse an entry, or return None for a fence. Raise KeyError or ValueError if it is damaged."""
    name, category = str(entry["name"]), str(entry["cat"])
    if category == "Node" and name.endswith(_FENCES):
        return None
    start_ns = to_ns(entry["ts"], "us")
    end_ns = start_ns + length_ns(entry["dur"], "us")
    args = entry["args"] if isinstance(entry.get("args"), dict) else {}
    constant = _constant(*(str(args.pop(key, "")) for key in _CONSTANT))
    kind, thread = _kind(name, category), str(entry["tid"])
    if category == "Api" and thread == "-1" and name.count("&") >= 2:
        # WebGPU names each kernel "node&type&program".
        kind, args["parent_name"] = EventKind.KERNEL, name.rsplit("&", 2)[0] + NODE_SUFFIX
    return ProfileEvent(
        kind,
        name,
        entry.get("pid"),
        thread,
        start_ns,
        end_ns,
        line,
        constant,
        changing_attributes(args),
    )


@lru_cache(maxsize=OP_CACHE_SIZE)
def _kind(name: str, category: str) -> EventKind:
    if category == "Node":
        return EventKind.NODE
    if category == "Kernel":
        return EventKind.KERNEL
    if name == "model_run":
        return EventKind.RUN
    if name.endswith("Executor::Execute"):
        return EventKind.EXECUTOR
    return EventKind.SETUP if name.startswith(_SETUP) else EventKind.CALL


@lru_cache(maxsize=OP_CACHE_SIZE)
def _constant(op_type: str, provider: str, node_index: str, parameter_size: str) -> Pairs:
    pairs = {
        attr.OP_TYPE: op_type,
        attr.DEVICE: provider.removesuffix("ExecutionProvider"),
        f"{PREFIX}.provider": provider,
        f"{PREFIX}.node_index": typed(node_index),
        f"{PREFIX}.parameter_size": typed(parameter_size),
    }
    return tuple((key, value) for key, value in pairs.items() if value != "")


def changing_attributes(args: dict[str, Any]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for key in _in_order(*args):
        name, value = attribute_for(key), args[key]
        if isinstance(value, str):
            if value:
                found[name] = typed(value)  # sizes are printed as strings
        elif key in _SHAPES and isinstance(value, list):
            if value:
                found[name] = tuple(map(_tensor, value))
        elif isinstance(value, dict):
            # Its keys are thread ids, which would make new attribute names in every process.
            found[name] = _as_json(value)
        else:
            found.update(flattened(name, value))
    return found


def is_counter(key: str) -> bool:
    """Whether this argument may differ between runs of one model, as shapes do in a decoder."""
    return key.startswith("mem_") or key in _VARYING


def argument_order(key: str) -> tuple[bool, bool, str]:
    """Sort constants first, then shapes and sizes, and then the counters of memory and threads."""
    return is_counter(key), key.startswith(("mem_", "thread_")), key


@lru_cache(maxsize=1024)
def _in_order(*keys: str) -> list[str]:
    """Sort arguments' names, which recent releases print in a new order each time."""
    return sorted(keys, key=argument_order)


@lru_cache(maxsize=1024)
def attribute_for(key: str) -> str:
    return f"{PREFIX}.{snake_case(key)}"


def _tensor(shape: object) -> str:
    if isinstance(shape, dict):
        return "".join(f"{kind}{dimensions}" for kind, dimensions in shape.items())
    return str(shape)


def _as_json(value: object) -> str:
    try:
        return orjson.dumps(value, default=float).decode()
    except TypeError:  # an integer of over 64 bits, which orjson reads as a float
        return _as_json(orjson.loads(json.dumps(value, default=float)))
