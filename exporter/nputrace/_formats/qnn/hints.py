"""What the analysis must know about QNN."""

from nputrace._model.hints import Counter, Hints

HINTS = Hints(
    counters=(Counter(r"npu\.qnn\.(?:dram|vtcm)_(?:read|write)", "bytes"),),
    advice={
        "level-overhead": "Try the burst performance mode and a low rpc_control_latency. "
        "Profiling each op may add to this time, so check it with basic profiling too."
    },
    device_starts=True,
    nested_levels=True,
    level_suffix=r"( \(execute\))?( time)?$",
    cores_note="A core's time is how long it was busy. Cores work in parallel.",
    no_ops_note="Profile with --profiling_level detailed to see the ops.",
)
