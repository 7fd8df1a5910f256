"""How `nputrace record` profiles ONNX Runtime's own benchmark."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("onnxruntime_perf_test",),
    options=("-p {dir}/profile",),
    files=("onnxruntime_profile_*.json",),
    console=False,
    needs="The option is onnxruntime_perf_test's. A program of your own must enable profiling "
    "in its session options.",
)
