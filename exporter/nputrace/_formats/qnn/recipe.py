"""How `nputrace record` profiles QNN."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("qnn-net-run",),
    options=("--profiling_level detailed",),
    files=("qnn-profiling-data_0.log", "output/qnn-profiling-data_0.log"),
    export="qnn-profile-viewer --input_log qnn-profiling-data_0.log --output profile.csv && rm "
    "qnn-profiling-data_0.log",
    console=False,
    needs="qnn-profile-viewer must be on the PATH where the program runs.",
)
