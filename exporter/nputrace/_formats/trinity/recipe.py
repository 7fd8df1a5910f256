"""How `nputrace record` profiles Trinity."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    files=("*.trinity.json",),
    needs="The program must write a dump with nputrace_trinity.h, as NAME.trinity.json or into "
    "$NPUTRACE_CAPTURE_DIR.",
)
