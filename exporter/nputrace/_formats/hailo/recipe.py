"""How `nputrace record` profiles with `hailortcli`."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("hailortcli",),
    needs="Use `hailortcli benchmark`, or give `run` or `run2` the option --measure-latency.",
)
