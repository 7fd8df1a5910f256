"""How `nputrace record` profiles a framework that writes Chrome traces."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    files=("*trace*.json", "*trace*.json.gz"),
    needs="The program must export its trace, as trace.json or into $NPUTRACE_CAPTURE_DIR.",
)
