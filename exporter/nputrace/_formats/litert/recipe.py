"""How `nputrace record` profiles LiteRT."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("*benchmark_model", "*benchmark_model_plus_flex"),
    options=("--enable_op_profiling=true",),
    needs="The option is benchmark_model's. A program of your own must print its profile summary.",
)
