"""Write benchmark_app's reports. All times are invented, and in milliseconds."""

import json
from datetime import timedelta

#: Name, status, type and time.
NODES = [
    ("x", "NOT_RUN", "Parameter", 0),
    ('stem "conv; a,b', "EXECUTED", "Convolution", 1.25),
    ("relu", "OPTIMIZED_OUT", "Relu", 0),
    ("y", "EXECUTED", "Softmax", 0.012),
]
SUMMARY = """Command line parameters
-m;models/detector.xml
-report_type;detailed_counters

Configuration setup
target device;NPU

Execution results
total number of iterations;120
latency (ms);3.41
"""


def scaled(factor):
    return [(*node[:3], node[3] * factor) for node in NODES]


def csv(*tables, tool="python"):
    prefix, end, places = ("Status.", "", 3) if tool == "python" else ("", ";", 6)
    text = ""
    for nodes in tables or [NODES]:
        rows = [(name, prefix + status, kind, "jit_f32", ms) for name, status, kind, ms in nodes]
        text += f"layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms){end}\n"
        for *words, ms in [*rows, ("Total", "", "", "", sum(node[3] for node in nodes))]:
            text += ";".join([*words, *[f"{ms:.{places}f}"] * 2]) + f"{end}\n"
        text += "\n"
    return text


def as_json(*tables, average=False, number="{:.3f}".format):
    listed = [
        {
            "nodes": [
                {"name": name, "node_type": kind, "status": status, "exec_type": "jit_f32"}
                | {"real_time": number(ms), "cpu_time": number(ms)}
                for name, status, kind, ms in nodes
            ],
            "total_real_time": number(sum(node[3] for node in nodes)),
        }
        for nodes in tables or [NODES]
    ]
    report = {"avg_performance": listed[0]} if average else {"detailed_performance": listed}
    return json.dumps(report, indent=4) + "\n"


def _timedelta(ms):
    return str(timedelta(milliseconds=ms))


#: By the tool that prints it: a row from its name, status, type and time, and the closing line.
PC_LAYOUTS = {
    "C++": (
        "{0:<20} {1:<21}layerType: {2:<20} execType: jit_f32  realTime (ms): {3:<10.3f} "
        "cpuTime (ms): {3:<10.3f}".format,
        "Total time:              {:.3f} milliseconds".format,
    ),
    "Python sorted": (
        "{0:<20} Status.{1:<13} layerType: {2:<20} execType: jit_f32  realTime (ms): {3:<10.3f} "
        "cpuTime (ms): {3:<10.3f}proportion: N/A%".format,
        "Total time:       {:.3f} milliseconds".format,
    ),
    "Python 2022.3": (
        "{0:<30} Status.{1} layerType: {2} execType: jit_f32 realTime (ms): {3:.6f} "
        "cpuTime (ms): {3:.6f}".format,
        "Total time:     {} seconds".format,
    ),
    "Python 2022.1": (
        lambda name, status, kind, ms: (
            f"{name:<30}{'Status.' + status:<15}layerType: {kind:<19}"
            f"realTime: {_timedelta(ms):<10}cpu: {_timedelta(ms):<15}execType: jit_f32"
        ),
        lambda ms: f"Total time:     {_timedelta(ms)} microseconds",
    ),
    "2021": (
        lambda name, status, kind, ms: (
            f"{name:<30}{status:<15}layerType: {kind:<19}"
            f"realTime: {ms * 1000:<10.0f}cpu: {ms * 1000:<15.0f}execType: jit_f32"
        ),
        lambda ms: f"Total time: {ms * 1000:<8.0f} microseconds",
    ),
}
LATENCY = """[ INFO ] Execution Devices:['NPU']
[ INFO ] Count:            400 iterations
[ INFO ] Duration:         624.00 ms
[ INFO ] Latency:
[ INFO ]    Median:        1.52 ms
[ INFO ]    Average:       1.55 ms
[ INFO ]    Min:           980.50 us
[ INFO ]    Max:           2.10 ms
[ INFO ] Latency for each data shape group:
[ INFO ]    Average:       9.99 ms
[ INFO ] Throughput:   641.03 FPS
"""


def printed(*tables, layout="C++"):
    """What `-pc` prints, with a table for each infer request."""
    row, total = PC_LAYOUTS[layout]
    lines = []
    for request, nodes in enumerate(tables or [NODES]):
        lines += [f"[ INFO ] Performance counts for {request}-th infer request"]
        lines += [*(row(*node) for node in nodes), total(sum(node[3] for node in nodes)), ""]
    return "\n".join(lines) + "\n"
