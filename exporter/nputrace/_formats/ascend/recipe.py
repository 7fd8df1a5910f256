"""How `nputrace record` profiles an Ascend program."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    launcher=("msprof", "--output={dir}"),
    console=False,
    needs="msprof must be on the PATH: source the CANN toolkit's set_env.sh.",
)
