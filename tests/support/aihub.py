"""Write profiles as AI Hub's client does. All times are invented."""

import json

#: The name, the type, the compute unit and the microseconds.
LAYERS = [
    ("stem/conv", "CONV_2D", "NPU", 2400),
    ("stem/pad", "PAD", "NPU", 0),
    ("top", "TOPK_V2", "CPU", 600),
]


def profile(times_us=(9000, 1600, 1500, 1550), layers=LAYERS, listed=True, **options):
    summary = {
        "estimated_inference_time": min(times_us),
        "estimated_inference_peak_memory": 8 << 20,
        "first_load_time": 400_000,
        "warm_load_time": 90_000,
        "compile_time": 0,
    }
    if listed:
        summary["all_inference_times"] = list(times_us)
    detail = [
        {"name": name, "type": kind, "compute_unit": unit}
        | ({} if us is None else {"execution_time": us, "execution_cycles": 1800 * us})
        for name, kind, unit, us in layers
    ]
    content = {"execution_summary": summary, "execution_detail": detail}
    return json.dumps(content, **{"indent": 1} | options) + "\n"
