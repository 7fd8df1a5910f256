"""How `nputrace record` profiles with ST Edge AI."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("stedgeai", "stedgeai.exe"),
    options=("--mode target",),
    needs="Run `stedgeai validate`, with a board that has the validation firmware.",
)
