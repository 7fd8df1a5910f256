"""Write results as `hailortcli` does. All figures are invented."""

import json


def _progress(figure, names=("net/net",)):
    return "".join(
        f"Network {name}: {percent}% | {percent * 7} | {figure} | ETA: 00:00:00\n"
        for percent in (50, 100)
        for name in names
    )


def benchmark(ms=15.25, names=("net/net",), summary=True):
    text = "Starting Measurements...\nMeasuring FPS in HW-only mode\n"
    text += _progress("FPS: 240.50", names)
    text += "Measuring FPS (and Power on supported platforms) in streaming mode\n"
    text += _progress("FPS: 230.50", names) + "Measuring HW Latency\n"
    text += _progress(f"HW Latency: {ms:.2f} ms", names)
    if summary:
        text += "\n=======\nSummary\n=======\n"
        for number in range(len(names)):
            text += "FPS     (hw_only)                 = 240.512\n"
            text += "        (streaming)               = 230.512\n"
            text += f"Latency (hw)                      = {ms + number + 0.0012:g} ms\n"
    return text


def run(ms=8.5):
    return (
        "Running streaming inference (net.hef):\n"
        + _progress(f"HW Latency: {ms:.2f} ms")
        + "> Inference result:\n Network group: net\n    Frames count: 700\n"
        + f"    HW Latency: {ms:.2f} ms\n    Overall Latency: {ms + 2.5:.2f} ms\n"
    )


def run2(ms=8.5):
    return "".join(
        f"[=========>          ] {percent}% 00:00:01\n"
        f"net: fps: 90.50 | hw latency: {ms + drift:.2f} ms\n"
        for percent, drift in ((50, 1), (100, 0))
    )


def csv():
    frames, power = "num_of_frames,num_of_frames_hw_only", "min_power,average_power,max_power"
    header = f"net_name,fps,hw_only_fps,{frames},hw_latency,overall_latency,{power}"
    return f"{header}\nnet,230.5,240.5,700,720,15.25,,,,\n"


def run2_json():
    group = {"name": "net", "full_hef_path": "/home/someone/net.hef", "FPS": "90.500000"}
    group |= {"hw_latency": 8.5, "overall_latency": 11.0}
    return json.dumps({"inference_mode": "full_async", "network_groups": [group]}, indent=1) + "\n"
