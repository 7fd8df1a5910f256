"""How `nputrace record` profiles TensorFlow Lite Micro on a PC or a simulator."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("tflm_benchmark",),
    needs="The program must give its interpreter a tflite::MicroProfiler, and call Log() after "
    "each Invoke().",
)
