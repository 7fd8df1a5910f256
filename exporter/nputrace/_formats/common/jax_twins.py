"""Pair the two files in which JAX saves one run: HOST.xplane.pb and HOST.trace.json.gz."""

import re
from pathlib import Path

from nputrace._input.siblings import sibling
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.records import WITHHELD

_XPLANE, _JSON = ".xplane.pb", ".trace.json"
_NAMED_AFTER_A_HOST = re.compile(r"\.(?:xplane\.pb|trace\.json)(?:\.gz)?(?=[^.]*$)")
_XLA_PLANE = re.compile(r'"[^"]{0,255}/(?:host|device):[A-Z]')


def json_twin(xplane: Source) -> Path | None:
    return _twin(xplane, _XPLANE, _JSON)


def xplane_twin(trace: Source) -> Path | None:
    return _twin(trace, _JSON, _XPLANE)


def without_host_name(source: Source) -> dict[str, str]:
    """Return a `file.name` to replace one that the profiler made from the machine's name."""
    name = source.path.name if source.path else ""
    kind = _NAMED_AFTER_A_HOST.search(name)
    if kind and (_XPLANE in kind[0] or _XLA_PLANE.search(source.head())):
        return {attr.FILE_NAME: WITHHELD + kind[0]}
    return {}


def _twin(source: Source, own_suffix: str, suffix: str) -> Path | None:
    name = source.path.name.removesuffix(".gz") if source.path else ""
    if not name.endswith(own_suffix):
        return None
    twin = name.removesuffix(own_suffix) + suffix
    return sibling(source, f"{twin}.gz") or sibling(source, twin)
