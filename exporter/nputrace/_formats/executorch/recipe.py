"""How `nputrace record` profiles ExecuTorch."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    tools=("executor_runner", "*_executor_runner", "example_runner"),
    options=("--etdump_path={dir}/model.etdump",),
    needs="The runner must be built with EXECUTORCH_BUILD_DEVTOOLS and "
    "EXECUTORCH_ENABLE_EVENT_TRACER.",
)
