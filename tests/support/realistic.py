"""Captures as wide as real ones, of an invented transformer. Every name and number is invented.

Each writer takes a model and a list of inferences, and yields text. `ascend` gives two files.
"""

import json
import random
from dataclasses import dataclass
from itertools import count
from math import prod

UNIX_NS = 1_788_000_000 * 10**9
_LAYER = (
    *(("attention/query", "MatMul"), ("attention/scale", "Mul"), ("attention", "Softmax")),
    *(("attention/heads", "Transpose"), ("attention/output", "MatMul"), ("residual", "Add")),
    *(("feed_forward/up", "Gemm"), ("feed_forward", "Gelu"), ("feed_forward/down", "Gemm")),
    *(("norm", "LayerNormalization"), ("merge", "Reshape")),
)


@dataclass(frozen=True)
class Node:
    number: int
    name: str
    type: str
    inputs: tuple
    output: tuple
    usual_ns: int

    @property
    def has_weights(self):
        return self.type in ("MatMul", "Gemm")


def model(ops=300, name="wren", tokens=128):
    rng, nodes = random.Random(name), []
    for number in range(ops):
        layer, (path, kind) = number // len(_LAYER), _LAYER[number % len(_LAYER)]
        shape = (1, tokens, width := 64 * rng.randint(3, 12))
        weights = [(width, width), (width,)] * (kind in ("MatMul", "Gemm"))
        usual_ns = rng.randint(40_000, 300_000) if weights else rng.randint(4_000, 50_000)
        title = f"/{name}/encoder/layer.{layer}/{path}/{kind}"
        nodes.append(Node(number, title, kind, (shape, *weights), shape, usual_ns))
    return nodes


def inferences(models, number, seed=0):
    """Each is a list of (node, start, length), from zero. The models take turns."""
    rng, now = random.Random(seed), 50_000_000
    for turn in range(number):
        timed = []
        for node in models[turn % len(models)]:
            length = round(node.usual_ns * rng.triangular(0.9, 1.3, 1))
            timed.append((node, now := now + rng.randint(5_000, 7_000), length))
            now += length
        now += 3_000_000
        yield timed


def _around(timed, margin):
    return timed[0][1] - margin, timed[-1][1] + timed[-1][2] - timed[0][1] + 2 * margin


def _us(ns):
    return f"{ns // 1000}.{ns % 1000:03}"


def _dims(shape):
    return ",".join(map(str, shape))


def _array(items, opening="[\n", separator=",\n", closing="\n]\n"):
    yield opening
    for position, item in enumerate(items):
        yield separator * bool(position) + item
    yield closing


def rknn(runs):
    def line(*cells):
        widths = (4, 19, 8, 6, 44, 20, 24, 12, 20, 20, 10, 0)
        return " ".join(map(str.ljust, map(str, cells), widths)) + "\n"

    rule = "-" * 200 + "\n"
    for timed in runs:
        yield f"{rule}{'Network Layer Information Table':^200}\n{rule}"
        headings = "ID OpType DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) Time(us)"
        yield line(*headings.split(), "MacUsage(%)", "WorkLoad(0/1/2)", "RW(KB)", "FullName") + rule
        for node, _, length in timed:
            cycles, on_cpu = node.usual_ns // 2 * node.has_weights, node.type == "Softmax"
            load = ("100.0%/0.0%/0.0%", "50.0%/50.0%/0.0%")[node.has_weights]
            yield line(
                *(node.number + 1, node.type, "FLOAT16", "CPU" if on_cpu else "NPU"),
                *(
                    ",".join(f"({_dims(shape)})" for shape in node.inputs),
                    f"({_dims(node.output)})",
                ),
                *(f"{cycles // 3}/{cycles}/{cycles}", length // 1000),
                "{0:.2f}/{0:.2f}/0.00".format(cycles * 100 / length) * node.has_weights,
                *("0.0%/0.0%/0.0%" if on_cpu else load, prod(node.output) >> 9),
                f"{node.type}:{node.name}",
            )
        total = sum(length // 1000 for _, _, length in timed)
        yield f"{rule}Total Operator Elapsed Per Frame Time(us): {total}\n{rule}"


def qnn(runs):
    yield "Msg Timestamp,Message,Time,Unit of Measurement,Timing Source,Event Level,"
    yield "Event Identifier\n"
    for timed in runs:
        busy = (cycles := sum(length for _, _, length in timed)) // 1200
        yield f"0,BACKEND,{busy + 1900},US,BACKEND,ROOT,RPC (execute) time\n"
        yield f"0,BACKEND,{busy + 700},US,BACKEND,ROOT,QNN accelerator (execute) time\n"
        yield f"0,BACKEND,{cycles},CYCLES,BACKEND,ROOT,Accelerator (execute) time (cycles)\n"
        for node, _, length in timed:
            label = f"{node.name}_token_{node.number * 3}:OpId_{20 + node.number * 5} (cycles)"
            yield f"0,NODE,{length},CYCLES,BACKEND,SUB-EVENT,{label}\n"
        yield f"0,BACKEND,{busy},US,BACKEND,ROOT,Accelerator (execute) time\n"
        yield f"0,EXECUTE,{busy + 3100},US,BACKEND,ROOT,QNN (execute) time\n"


def onnxruntime(runs):
    """As recent releases write it: with memory figures, and arguments in any order."""
    rng = random.Random(0)

    def event(category, name, start, length, args=()):
        members = {"cat": category, "pid": 811, "tid": 811, "dur": length // 1000}
        members |= {"ts": start // 1000, "ph": "X", "name": name, "args": dict(args)}
        return json.dumps(members, separators=(",", " :"))

    def node_event(node, start, length):
        size, pool = 4 * prod(node.output), {"num_run": start // 10**6, "core": 1}
        caller = {"thread_pool_name": "session-1-intra-op", "thread_id": "140211873257344"}
        caller |= {"block_size": [], "core": 0, "Distribution": rng.randrange(4)}
        caller |= {"DistributionEnqueue": 0, "Run": length // 1200, "Wait": 2, "WaitRevoke": 0}
        texts = {"op_name": node.type, "provider": "CPUExecutionProvider"}
        texts |= {"node_index": node.number, "output_size": size, "activation_size": size}
        texts |= {"parameter_size": 4 * sum(map(prod, node.inputs[1:]))}
        texts |= {"mem_bytes_in_use": start // 4096 + size, "mem_in_use_peak": start // 4096}
        texts |= {"mem_in_use_delta": size, "mem_arena_held": 1 << 25, "mem_arena_held_delta": 0}
        args = [
            *((key, str(value)) for key, value in texts.items()),
            ("input_type_shape", [{"float": shape} for shape in node.inputs]),
            ("output_type_shape", [{"float": node.output}]),
            ("thread_scheduling_stats", {"main_thread": caller, "sub_threads": {"1402118": pool}}),
        ]
        rng.shuffle(args)
        return event("Node", f"{node.name}_kernel_time", start, length, args)

    def events():
        yield event("Session", "model_loading_uri", 9_000, 6_000_000)
        yield event("Session", "session_initialization", 6_100_000, 28_000_000)
        for timed in runs:
            yield from (node_event(*one) for one in timed)
            yield event("Session", "SequentialExecutor::Execute", *_around(timed, 5_000))
            yield event("Session", "model_run", *_around(timed, 20_000))

    return _array(events())


def pytorch(runs):
    """Each of the first nodes is three nested calls, so that a step has as many spans as nodes."""
    numbers = count(1)

    def event(category, name, start, length, args=()):
        number = next(numbers)
        args = json.dumps({"External id": number + 2048, **dict(args), "Ev Idx": number})[1:-1]
        return (
            f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": 811, "tid": 811,\n'
            f'    "ts": {_us(start + 6 * 10**15)}, "dur": {_us(length)},\n'
            f'    "args": {{\n      {args}\n    }}\n  }}'
        )

    def events():
        for step, timed in enumerate(runs):
            timed = timed[: max(len(timed) // 3, 1)]
            yield event("user_annotation", f"ProfilerStep#{step}", *_around(timed, 25_000))
            for node, start, length in timed:
                args = {"Record function id": 0, "Concrete Inputs": [""] * len(node.inputs)}
                args |= {"Input type": ["float"] * len(node.inputs), "Input Dims": node.inputs}
                for depth, call in enumerate((node.type.lower(), "_dispatch", "empty")):
                    times = start + depth * 300, length >> depth
                    yield event("cpu_op", f"aten::{call}", *times, args)

    opening = '{\n "schemaVersion": 1,\n "baseTimeNanoseconds": 1782000000000000000,\n'
    return _array(events(), opening + ' "traceEvents": [\n', closing="\n ]\n}\n")


def cuda(runs):
    """A PyTorch trace in which each of the first nodes launches one kernel on a GPU."""
    numbers = count(1)

    def event(category, name, track, start, length, args):
        members = {"ph": "X", "cat": category, "name": name, "pid": track[0], "tid": track[1]}
        times = f'"ts": {_us(start + 6 * 10**15)}, "dur": {_us(length)}'
        return f'  {json.dumps(members)[:-1]}, {times}, "args": {json.dumps(args)}}}'

    def events():
        host, stream = (811, 811), (0, 7)
        for step, timed in enumerate(runs):
            timed = timed[: max(len(timed) // 3, 1)]
            yield event(
                "user_annotation", f"ProfilerStep#{step}", host, *_around(timed, 25_000), {}
            )
            for node, start, length in timed:
                ids = {"External id": (number := next(numbers)), "correlation": number + 9}
                args = {"External id": number, "Input Dims": node.inputs}
                yield event("cpu_op", f"aten::{node.type.lower()}", host, start, 3500, args)
                yield event("cuda_runtime", "cudaLaunchKernel", host, start + 500, 2000, ids)
                args = {**ids, "stream": 7, "grid": node.output, "blocks per SM": node.number / 8}
                yield event(
                    "kernel", f"void {node.type}<float>()", stream, start + 3000, length, args
                )

    opening = '{\n "schemaVersion": 1,\n "baseTimeNanoseconds": 1782000000000000000,\n'
    return _array(events(), opening + ' "traceEvents": [\n', closing="\n ]\n}\n")


def armnn(runs):
    runs, numbers = list(runs), count(1)

    def event(name, times, depth, children=()):
        tabs, number = "\t" * depth, next(numbers)
        yield f'{tabs}"{name}_#{number}": {{\n{tabs}\t"type": "Event"'
        columns = zip(*((length, at, at + length) for at, length in times), strict=True)
        for edge, column in zip(("", " (Start)", " (Stop)"), columns, strict=True):
            yield f',\n{tabs}\t"Wall clock time{edge}_#{number}": {{\n'
            yield f'{tabs}\t\t"type": "Measurement",\n{tabs}\t\t"raw": [\n'
            yield ",\n".join(f"{tabs}\t\t\t{_us(ns)}000" for ns in column)
            yield f'\n{tabs}\t\t],\n{tabs}\t\t"unit": "us"\n{tabs}\t}}'
        for child in children:
            yield ",\n"
            yield from child
        yield f"\n{tabs}}}"

    workloads = (
        event(f"Neon{node.type}Workload_Execute", [timed[node.number][1:] for timed in runs], 4)
        for node, _, _ in runs[0]
    )
    execute = event("Execute", [_around(timed, 3_000) for timed in runs], 3, workloads)
    yield '{\n\t"ArmNN": {\n'
    yield from event("inference_measurements", [_around(t, 15_000) for t in runs], 2, [execute])
    yield "\n\t}\n}\n"


def ethosn(runs):
    ids, engines = count(), ("DmaRead", "MceStripe", "PleStripe", "DmaWrite")

    def edges(category, start, length):
        common = {"id": next(ids), "metadata_category": category, "metadata": {}}
        for kind, at in (("Start", start), ("End", start + length)):
            entry = {"timestamp": UNIX_NS + at, "type": f"TimelineEvent{kind}", **common}
            yield json.dumps(entry, indent="\t")

    def entries():
        for timed in runs:
            yield from edges("InferenceLifetime", *_around(timed, 150_000))
            yield from edges("FirmwareInference", *_around(timed, 8_000))
            for node, start, length in timed:
                yield from edges(f"Firmware{engines[node.number % 4]}", start, length)

    return _array(entries())


def neuron(runs):
    """In logcat. A history has no ops: each of the first nodes is a subgraph on four cores."""
    turnaround = "Driver Turnaround Time"
    titles = (
        *("Runtime Status (LEVEL 1)", "Detail of 'Inference' (LEVEL 2)"),
        *(f"MDLA_5_0 MultiCore Overview ({what})" for what in (turnaround, "IP Time")),
        f"Detail of 'Execute': {turnaround} (LEVEL 3)",
        f"Detail of '{turnaround}': IP Time (LEVEL 4)",
    )
    tables = [{} for _ in titles]
    for timed in runs:
        timed = timed[: max(len(timed) // 16, 2)]
        at, length = _around(timed, 60_000 * len(timed))
        rows = [(0, "Set Inference Input", at - 20_000, 9_000), (0, "Inference", at, length)]
        rows.append((1, "Execute - APUSys Device", at + 9_000, length - 20_000))
        for node, start, length in timed:
            graph = f" - subgraph#{node.number}"
            for core, inner in enumerate(length - length * n // 9 for n in range(4)):
                rows.append((2, f"MDLA_5_0 core{core}{graph}", start, inner + 20_000))
                rows.append((3, f"MDLA_5_0 core{core}{graph}", start, inner))
            rows.append((4, f"MDLA_5_0{graph}", start, length + 20_000))
            rows.append((5, f"MDLA_5_0{graph}", start, length))
        for table, step, start, length in rows:
            tables[table].setdefault(step, []).append(((UNIX_NS + start) // 1000, length // 1000))

    def lines():
        rule = "-" * 90
        for title, steps in zip(titles, tables, strict=True):
            sums = {step: sum(us for _, us in rows) / 1000 for step, rows in steps.items()}
            total, calls = sum(sums.values()), len(next(iter(steps.values())))
            yield from (rule, f"{title} - Summary", rule)
            yield "===Time===, ==Ratio==, =ExeTimes=, =Time/Inf.=, ===Description==="
            for step, ms in sums.items():
                yield f"{ms:10.3f}, {ms / total:9.1%}, {calls:10}, {ms / calls:11.3f}, {step}"
            if "MultiCore" not in title:
                yield f"{total:10.3f},    100.0%,        ---, {total / calls:11.3f}, Total"
            yield from (rule, f"{title} - History List", rule)
            for step, rows in steps.items():
                yield f"  {step}: average {sums[step] / calls:.6f} ms over {calls} times execution."
                yield "   ==CPUTimestamp==, =ExeOrder=, ===Time===, ===Description==="
                for order, (at, us) in enumerate(rows):
                    yield f"   {at}, {'#' + str(order):>10}, {us / 1000:10.3f}, {step}"
                yield rule

    for number, line in enumerate(lines()):
        seconds, milliseconds = divmod(number // 50 % 60_000, 1000)
        yield f"08-29 10:40:{seconds:02}.{milliseconds:03}  811  811 I neuron  : {line}\n"


def ascend(runs):
    """torch_npu's table, with pipe counters, and a timeline of 15 events for each kernel."""
    runs, rng = list(runs), random.Random(0)
    pipes = [f"aic_{pipe}" for pipe in ("mac", "scalar", "mte1", "mte2", "fixpipe")]
    pipes += [f"aiv_{pipe}" for pipe in ("vec", "scalar", "mte2", "mte3")]
    kernels = [(step, *one) for step, timed in enumerate(runs, 1) for one in timed]

    def table():
        yield "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,"
        yield "Start Time(us),Duration(us),Wait Time(us),Block Num,HF32 Eligible,Input Shapes,"
        yield "Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,"
        yield "Context ID,aicore_time(us),aic_total_cycles,aiv_time(us),aiv_total_cycles,"
        yield "".join(f"{pipe}_time(us),{pipe}_ratio," for pipe in pipes) + "cube_utilization(%)\n"
        for task, (step, node, start, length) in enumerate(kernels):
            cube, inputs = node.has_weights, len(node.inputs)
            shares = [rng.uniform(0.05, 0.7) * (cube == ("aic" in pipe)) for pipe in pipes]
            cells = (
                *(step, 0, 4294967295, task % 65536, 2, f"aclnn{node.type}_{node.type}AiCore"),
                *(node.type, "dynamic", "AI_CORE" if cube else "AI_VECTOR_CORE"),
                *(_us(UNIX_NS + start) + "\t", _us(length), f"{rng.uniform(5, 7):.6f}", 24, "NO"),
                '"""' + ";".join(map(_dims, node.inputs)) + '"""',
                *(";".join(["FLOAT16"] * inputs), ";".join(["ND"] * inputs)),
                *(f'"""{_dims(node.output)}"""', "FLOAT16", "ND", "N/A"),
                *(n for used in (cube, not cube) for n in (_us(length * used), length * 30 * used)),
                *(f"{n:.3f}" for share in shares for n in (share * length / 1000, share)),
                f"{rng.uniform(60, 90) * cube:.3f}",
            )
            yield ",".join(map(str, cells)) + "\n"

    def event(phase, name, pid, at, **more):
        return json.dumps(
            {"ph": phase, "name": name, "pid": pid, "tid": 2, "ts": _us(UNIX_NS + at), **more}
        )

    def events():
        for step, timed in enumerate(runs, 1):
            at, length = _around(timed, 50_000)
            yield event("X", f"ProfilerStep#{step}", 811, at, dur=length / 1000, cat="cpu_op")
        for task, (_, node, start, length) in enumerate(kernels):
            call, args = f"aclnn{node.type}", {"Sequence number": -1, "Fwd thread id": 0}
            for name in (f"aten::{node.type.lower()}", call, f"Enqueue@{call}", f"Dequeue@{call}"):
                yield event("X", name, 811, start - 4_500, dur=0.9, cat="cpu_op", args=args)
            for name in (f"AscendCL@{call}", "Node@launch", "AscendCL@aclrtLaunchKernel"):
                args = {"Thread Id": 2, "Mode": "ACL_NN", "level": "acl", "connection_id": task}
                yield event("X", name, 9000, start - 2_500, dur=1.1, args=args)
            args = {"Model Id": 4294967295, "Task Type": "AI_CORE", "Physic Stream Id": 2}
            args |= {"Task Id": task % 65536, "Batch Id": 0, "connection_id": task}
            yield event("X", f"{call}_{node.type}AiCore", 9100, start, dur=length / 1000, args=args)
            yield event("X", "Computing", 9200, start, dur=length / 1000, args={})
            for flow in ("async_task_queue", "HostToDevice", "async_npu"):
                yield event("s", flow, 811, start - 4_000, id=task, cat=flow, bp="e")
                yield event("f", flow, 9100, start, id=task, cat=flow, bp="e")

    return {
        "ASCEND_PROFILER_OUTPUT/kernel_details.csv": table(),
        "ASCEND_PROFILER_OUTPUT/trace_view.json": _array(events(), "[", ", ", "]"),
    }


WRITERS = {
    w.__name__: w for w in (rknn, qnn, onnxruntime, pytorch, cuda, armnn, ethosn, neuron, ascend)
}


def write(path, writer, runs):
    """Write one capture at `path`, which is a directory for Ascend."""
    made = WRITERS[writer](runs)
    for name, pieces in made.items() if isinstance(made, dict) else [("", made)]:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with (path / name).open("w") as file:
            file.writelines(pieces)
    return path
