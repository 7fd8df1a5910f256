"""Write QNN profiles. All figures are invented; times are in microseconds."""

import json

COLUMNS = (
    "Msg Timestamp,Message,Time,Unit of Measurement,Timing Source,Event Level,Event Identifier"
)
OPS = [("Input OpId_2", 1000), ("/stem/Conv_3:OpId_17", 6000), ("a, b:OpId_20", 0)]
OPS += [("Output OpId_3", 3000)]


def _execute(ops):
    """Each row's figure, unit, level and identifier."""
    return [
        (4, "COUNT", "ROOT", "Number of HVX threads used"),
        (1800, "US", "ROOT", "RPC (execute) time"),
        (900, "US", "ROOT", "QNN accelerator (execute) time"),
        (30000, "US", "ROOT", "Time for HVX + HMX power on and acquire"),
        (sum(cycles for _, cycles in ops), "CYCLES", "ROOT", "Accelerator (execute) time (cycles)"),
        *((cycles, "CYCLES", "SUB-EVENT", f"{name} (cycles)") for name, cycles in ops),
        (600, "US", "ROOT", "Accelerator (execute) time"),
        (500, "US", "ROOT", "Accelerator (execute excluding wait) time"),
        (2000, "US", "ROOT", "QNN (execute) time"),
    ]


_FINALIZE = [
    (400, "US", "ROOT", "RPC (finalize) time"),
    (7000, "US", "ROOT", "QNN (finalize) time"),
    (5000, "US", "SUB-EVENT", "Graph Optimizations"),
]


def runtime_rows(rows=None, ops=OPS):
    """One call's rows, as ONNX Runtime appends them."""
    text = ""
    for figure, unit, level, label in rows or _execute(ops):
        message = "BACKEND" if level == "ROOT" else "NODE" if unit == "CYCLES" else "UNKNOWN"
        if label.startswith("QNN ("):
            message = label[5:].partition(")")[0].upper()
            text += "0,UNKNOWN,UNKNOWN,OBJECT,BACKEND,ROOT,Unknown event type\n"
        text += f"0,{message},{figure},{unit},BACKEND,{level},{label}\n"
    return text


def runtime_csv(inferences=2):
    return f"{COLUMNS}\n{runtime_rows(_FINALIZE)}{runtime_rows() * inferences}"


def viewer_csv(inferences=2):
    lines = ["input log file location, out/profile.log", COLUMNS.replace(",", ", ")]
    lines.append("5000,INIT,9000,US,NETRUN,ROOT,null")
    calls = [("FINALIZE", 7100, _FINALIZE), *[("EXECUTE", 2100, _execute(OPS))] * inferences]
    for stamp, (message, length, rows) in enumerate(calls, 6000):
        lines.append(f"{stamp},{message},{length},US,NETRUN,ROOT,Graph 0: detector")
        lines += [f"{stamp},{message},{f},{u},BACKEND,{level},{name}" for f, u, level, name in rows]
    return "\n".join([*lines, "7000,EXECUTE IPS,136.41,INF/SEC,NETRUN,ROOT,null"]) + "\n"


def viewer_text():
    lines = ["Init Stats:", "-----------", "    NetRun:  9000 us", ""]
    for kind, length in (("Average", 2100), ("Min", 2050)):
        lines += [f"Execute Stats ({kind}):", "-" * 24, "Total Inference Time:", "-" * 21]
        lines += ["Graph 0 (detector):", f"    NetRun:  {length} us"]
        for figure, unit, level, label in _execute(OPS):
            name = f"Backend ({label})" if level == "ROOT" else f"    {label}"
            lines.append(f"    {name}: {figure}  {unit.lower()}")
    return "\n".join([*lines, "Execute Stats (Overall):", "    NetRun IPS:  214.8 inf/sec"]) + "\n"


def qhas(nodes=(("/stem/Conv", "Conv2d", 1200), ("add", "ElementWiseAdd", 400)), **members):
    origin = 105_000_000_000
    units = [
        {"type": kind, "tid": tid, "start_cycle": origin + start, "end_cycle": origin + end}
        | {"cycles_used": used, "utilization": 41.5}
        for kind, tid, start, end, used in (
            ("HMX", 256, 0, 1200, 1000),
            ("HVX", 512, 300, 900, 600),
        )
    ]
    htp = {
        "htp_resources": {"data": units},
        "time_us": 800,
        "timeline_cycles": 1200,
        "qnn_nodes": 2,
        **members,
    }
    listed = [{"qnn_op": name, "qnn_op_type": kind, "cycles": n} for name, kind, n in nodes]
    data = {"htp_overall_summary": {"data": [htp]}, "qnn_op_instances_nodes": {"data": listed}}
    return json.dumps({"header": {"artifact_type": "QHAS"}, "data": data}, indent=1) + "\n"


def listed_text(inferences=2, ops=OPS, indent="    "):
    """As the viewer prints with the HTP's reader library."""
    lines = ["Init Stats:", "    NetRun: 9000 us", "Create From Binary Stats:"]
    lines += ["QNN (load binary) time : 8900  us", "Execute Stats: "]
    for number in range(1, inferences + 1):
        lines += ["", f"Execute Stat {number}", ""]
        for figure, unit, level, label in _execute(ops):
            lines += ["Unknown event type :   object"] * label.startswith("QNN (")
            lines += [f"{indent * (level != 'ROOT')}{label} : {figure}  {unit.lower()}"]
    return "\n".join(lines) + "\n"


def _trace(artifact_type, events):
    rows = ",\n".join(map(json.dumps, events))
    return f'{{"header": {{"artifact_type": "{artifact_type}"}},\n"traceEvents": [\n{rows}\n]}}\n'


def _event(name, phase, pid, tid=0, **members):
    return {"name": name, "ph": phase, "pid": pid, "tid": tid, **members}


def run_trace(inferences=2):
    """Each takes 500 us, of which the graph takes 100. The HTP runs at 1920 MHz."""
    stages = [("QNN DSP Execute", 0, 9600), ("Resource Power On", 672, 6720)]
    stages += [("Graph Execute", 7584, 1920)]
    events = []
    for run in range(inferences):
        for name, offset, ticks in stages:
            start = 960_000 * run + offset
            args = {"graph_name": "detector", "summary_time_us": ticks / 19.2}
            args |= {"stat_start_cycles": 100 * start, "stat_end_cycles": 100 * (start + ticks)}
            events.append(_event(name, "X", pid=0, tid=0, ts=start, dur=ticks, args=args))
    return _trace("RUN_TRACE", events)


def op_trace(name="stem"):
    """Of the first graph execution in `run_trace`."""
    ops = [("q::*InputSlice", "Input", "Input", 256, 0, 1920)]
    ops += [("q::ConvLayer_s1.opt", "Conv2d", name, 256, 3840, 96_000)]
    ops += [("q::ForceFormat_Flat", "Conv2d", name, 512, 96_000, 19_200)]
    events = []
    for htp_type, op_type, op_name, tid, start, cycles in ops:
        args = {"HTP Op Type": htp_type, "QNN Op Type": op_type, "QNN Op Name": op_name}
        args["Start Cycle"] = 758_400 + start
        unit = {"name": f"Type: {'HMX' if tid == 256 else 'HVX'}"}
        for pid in (0, 2):
            events += [_event(htp_type, "X", pid=pid, tid=tid, ts=start, dur=cycles, args=args)]
            events += [_event("thread_name", "M", pid=pid, tid=tid, args=unit)]
    return _trace("OP_TRACE", [*events, _event("VTCM read", "C", pid=0, ts=5, args={"": 0})])
