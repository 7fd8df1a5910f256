"""How `nputrace record` profiles TensorRT."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("trtexec",),
    options=(
        "--dumpProfile",
        "--separateProfileRun",
        "--exportProfile={dir}/layers.json",
        "--exportTimes={dir}/times.json",
    ),
    console=False,
    needs="The options are trtexec's.",
)
