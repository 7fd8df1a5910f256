"""What the analysis must know about RKNN."""

from nputrace._model.hints import Counter, Hints

HINTS = Hints(
    counters=(
        Counter(r"npu\.rknn\.rw_kb", "KB"),
        Counter(r"npu\.rknn\.(?:mac_usage|core\d_workload)_percent", "%"),
    ),
    advice={
        "fallback": "Look these ops up in Rockchip's operator support list for your chip, and "
        "bring their shapes within its limits. Post-processing can move into the application."
    },
    no_ops_note="Call init_runtime with perf_debug=True to see the layers.",
)
