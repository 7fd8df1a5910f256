"""How `nputrace record` profiles Arm NN."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("ExecuteNetwork",),
    options=("-e",),
    needs="The options are ExecuteNetwork's. A program of your own must call EnableProfiling, "
    "and print the profile.",
)
