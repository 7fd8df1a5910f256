"""How `nputrace record` gets Vela's estimates."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("vela",),
    options=("--verbose-performance", "--verbose-cycle-estimate"),
    needs="The options are Vela's. Firmware must print the NPU's counters itself.",
)
