"""Pair the two files in which JAX saves one run: HOST.xplane.pb and HOST.trace.json.gz."""

from pathlib import Path

from nputrace._input.siblings import sibling
from nputrace._input.source import Source

_XPLANE, _JSON = ".xplane.pb", ".trace.json"


def json_twin(xplane: Source) -> Path | None:
    return _twin(xplane, _XPLANE, _JSON)


def xplane_twin(trace: Source) -> Path | None:
    return _twin(trace, _JSON, _XPLANE)


def _twin(source: Source, own_suffix: str, suffix: str) -> Path | None:
    name = source.path.name.removesuffix(".gz") if source.path else ""
    if not name.endswith(own_suffix):
        return None
    twin = name.removesuffix(own_suffix) + suffix
    return sibling(source, f"{twin}.gz") or sibling(source, twin)
