"""Find each format's recipe for `nputrace record`: `RECIPE`, in its package's `recipe.py`.

No other command imports these. A plug-in gives its recipe among its hints.
"""

from importlib import import_module
from importlib.util import find_spec

from nputrace._formats.registry import FORMATS
from nputrace.formats import Recipe


def all_recipes() -> dict[str, Recipe]:
    recipes = {}
    for name, format in FORMATS.items():
        package = f"{__package__}.{name}"
        if format.plugin_recipe:
            recipes[name] = format.plugin_recipe
        elif not (format.version or format.fault) and find_spec(f"{package}.recipe"):
            recipes[name] = import_module(f"{package}.recipe").RECIPE
    return recipes
