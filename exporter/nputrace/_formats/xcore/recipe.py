"""How `nputrace record` profiles an xcore model."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("xrun", "xsim"),
    needs="Compile the model with -DTFLMC_XCORE_PROFILE, and give xrun --xscope or --io.",
)
