"""How `nputrace record` profiles the Neuron runtime."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("neuronrt",),
    environment={
        "MTKNN_ENABLE_PROFILER": "1",
        "MTKNN_PROFILING_LEVEL": "2",
        "MTKNN_PROFILER_LOG_PATH": "{dir}/neuron.log",
    },
    files=("execution_result.json", "dla_info.json"),
    needs="On Neuron 7, compile the model with `ncc-tflite -P2`.",
)
