"""How `nputrace record` profiles the RKNN runtime."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("rknn_benchmark",),
    environment={"RKNN_LOG_LEVEL": "4"},
    needs="The program must let the runtime print to its standard output.",
)
