"""XMOS xcore's `TFLMC_XCORE_PROFILE` output. docs/formats/xcore.md describes it and the mapping."""

from nputrace._formats.interface import Format, Layout, deferred

FORMAT = Format(
    name="xcore",
    profiler="XMOS xcore",
    reads="console output of a model built with TFLMC_XCORE_PROFILE",
    layouts=(Layout(("()...", "()\u2026", " op_"), deferred(__name__, "records.read")),),
)
