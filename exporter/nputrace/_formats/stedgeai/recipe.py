"""How `nputrace record` profiles with ST Edge AI."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("stedgeai", "stedgeai.exe"),
    needs="Run `stedgeai validate --mode target`, on a board with the validation firmware.",
)
