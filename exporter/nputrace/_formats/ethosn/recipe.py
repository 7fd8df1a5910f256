"""How `nputrace record` profiles Ethos-N."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    environment={
        "ETHOSN_DRIVER_LIBRARY_PROFILING_CONFIG": "dumpFile={dir}/profiling.json "
        "firmwareBufferSize=10485760"
    },
    needs="The driver library must be built with profiling, and ethosn.ko loaded with profiling=1.",
)
