"""Find the formats of other installed packages. A faulty one harms no other format."""

from collections.abc import Container
from importlib.metadata import entry_points

from nputrace._formats.interface import FormatEntry

_GROUP = "nputrace.formats"


def installed(taken: Container[str]) -> dict[str, FormatEntry]:
    """Load each plug-in, by its name. `taken` has the names of the built-in formats."""
    found: dict[str, FormatEntry] = {}
    try:
        entries = sorted(entry_points(group=_GROUP), key=lambda entry: (entry.name, entry.value))
    except (TypeError, ValueError, OSError) as error:  # any package's metadata may be malformed
        cause = f"{type(error).__name__}: {error}"
        fault = f"the installed packages could not be searched for plug-ins ({cause})"
        return {"plug-ins": FormatEntry.unusable("plug-ins", fault)}
    for entry in entries:
        from nputrace._formats.plugin_reader import load  # slow to import, and seldom needed

        format = load(entry, is_taken=entry.name in taken or entry.name in found)
        found[format.name] = format._replace(version=entry.dist.version if entry.dist else "")
    return found
