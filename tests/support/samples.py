"""An invented capture of every format, as it is after any number of runs.

`SAMPLES[name](runs)` gives a capture's files by their relative paths. A name begins with its
format's, and a sample whose name is only that is the format's main one. With one more run, a
sample is what its profiler would have left: a longer log, or a file that was written again.
"""

from contextlib import nullcontext
from pathlib import Path

from nputrace._formats.discovery import find_captures
from nputrace._input.source import open_file
from tests.support import (
    aihub,
    armnn,
    ascend,
    chrome,
    ethosn,
    ethosu,
    executorch,
    hailo,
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
    xplane,
)
from tests.support.files import write_tree


def opened(files, directory):
    """Write a sample's files, and open them as one capture."""
    [found] = find_captures(str(write_tree(directory, files)), print)
    return nullcontext(found.folder) if found.folder else open_file(Path(found.path))


def _file(name, content_after):
    return lambda runs=2: {name: content_after(runs)}


def _log(report, header="", name="run.log"):
    return _file(name, lambda runs: header + "".join(map(report, range(runs))))


def _each(items_of_run, runs):
    return [item for run in range(runs) for item in items_of_run(run)]


def _longer(rows, column, extra):
    return [(*row[:column], row[column] + extra, *row[column + 1 :]) for row in rows]


def _msprof(runs=2):
    return {
        f"{ascend.PROF}/host/start_info": ascend.start_info(),
        f"{ascend.OUTPUT}/msprof_20260102000002.json": ascend.timeline(range(runs), indent=1),
        f"{ascend.OUTPUT}/op_summary_20260102000002.csv": ascend.op_summary(
            range(runs), Device_id=0
        ),
        f"{ascend.OUTPUT}/step_trace_20260102000002.csv": ascend.step_trace(range(runs)),
    }


def _armnn_events(run):
    start = 5000 + 1000 * run
    return armnn.event_log(
        ("EnqueueWorkload", start, 500, "Unknown"),
        ("Execute", start + 5, 490, "Unknown"),
        ("RefActivationWorkload_Execute", start + 10, 100 + run, "CpuRef"),
    )


SAMPLES = {
    "neuron": _log(lambda n: neuron.report((2000 + n,), neuron.START_US + n * 10**7)),
    "neuron untimed": _log(lambda n: neuron.untimed_report((2000 + n, 1600))),
    "armnn": _file("profile.json", armnn.simple_profile),
    "armnn events": _log(_armnn_events),
    "ethosn": _file(
        "profiling.json",
        lambda runs: ethosn.dump(_each(lambda n: ethosn.shifted(ethosn.STRIPES, 1000 * n), runs)),
    ),
    "ethosn 2020": _file("trace.json", ethosn.trace_of_2020),
    "ascend": _msprof,
    "ascend table": _file("ops.csv", lambda runs: ascend.legacy_ops(range(runs))),
    "trinity": _log(lambda n: trinity.kernel_log(total=1500 + n)),
    "trinity dump": _log(lambda n: trinity.dump(total_system_cycles=1500 + n, npu_mhz=500)),
    "xcore": _log(lambda n: xcore.block(_longer(xcore.NODES, 2, n))),
    "xcore summary": _log(lambda n: xcore.block(_longer(xcore.NODES, 2, n), listed=[])),
    "onnxruntime": _file(
        "profile.json",
        lambda runs: onnxruntime.profile(*_each(lambda n: onnxruntime.run(1000 + 200 * n), runs)),
    ),
    "litert": _log(lambda n: litert.log(_longer(litert.ROWS, 1, n / 8), 4100 + 1000 * n)),
    "rknn": _log(lambda n: rknn.table(_longer(rknn.LAYERS, 2, n)), rknn.FREQUENCIES),
    "rknn 1.x": _log(lambda n: rknn.table_of_1x(_longer(rknn.LAYERS, 2, n))),
    "qnn": _file("profile.csv", qnn.runtime_csv),
    "qnn viewer": _file("profile.csv", qnn.viewer_csv),
    "tensorrt": _log(lambda n: tensorrt.printed(_longer(tensorrt.LAYERS, 1, n / 8))),
    "tensorrt times": _file(
        "times.json",
        lambda runs: tensorrt.times([(10 + 3 * n, 11 + 3 * n, 13 + 3 * n) for n in range(runs)]),
    ),
    "openvino": _log(lambda n: openvino.csv(openvino.scaled(1 + n)), name="counters.csv"),
    "executorch": _file("run.etdp", executorch.run),
    "executorch log": _log(
        lambda n: executorch.log(executorch.dump(executorch.ethos_u(9, 500 + n)))
    ),
    "xplane": _file("run.xplane.pb", xplane.cpu_run),
    "xplane gpu": _file("run.xplane.pb", xplane.gpu_run),
    "tflm": _log(lambda n: tflm.log(tflm.longer(n)) + f"score: {n}\n"),
    "tflm csv": _log(lambda n: tflm.csv(tflm.longer(n))),
    "ethosu": _log(lambda n: ethosu.console(_longer(ethosu.OPS[:1], 3, n) + ethosu.OPS[1:])),
    "ethosu counters": _log(lambda n: ethosu.kit(400_000 + n)),
    "stedgeai": _log(lambda n: stedgeai.report(_longer(stedgeai.EPOCHS, 1, n))),
    "aihub": _file("profile.json", lambda runs: aihub.profile([1500 + n for n in range(runs)])),
    "hailo": _log(lambda n: hailo.benchmark(15.25 + n) + hailo.run(8.5 + n)),
    "chrome": _file(
        "trace.json",
        lambda runs: chrome.trace(*_each(lambda n: chrome.step(n + 1, 5000 + 200 * n), runs)),
    ),
}
FORMATS = [name for name in SAMPLES if " " not in name]
