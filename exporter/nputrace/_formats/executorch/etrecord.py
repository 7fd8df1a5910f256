"""Find the backend of each partition in an ETRecord beside the dump.

An ETRecord is a zip. Only its member `delegate_map` is read, which is JSON:

    {"forward": {"0": {"name": "XnnpackBackend", "delegate_map": {}}, "3": {...}}}

The other members hold weights, inputs and pickles, and are never opened.
"""

import re
import zipfile
from functools import cached_property
from pathlib import Path

import orjson

from nputrace._formats.executorch import is_etrecord
from nputrace._input.siblings import nearest_siblings, sibling
from nputrace._input.source import Source, open_file
from nputrace._model.diagnostics import Code, Diagnostics

#: By the number of each instruction that calls a delegate, the name of its backend.
Backends = dict[int, str]

#: Only so many files with such names are opened, so that a large directory costs no more.
_CANDIDATES, _MAX_CANDIDATES = r"(?i)etrec|record\.bin$", 8
_KIND = re.compile(r"(?i)[._-]?(?:etrecord|etdump|etdp)|\.(?:bin|gz|log|txt|zip)$")
_MAX_MAP_BYTES = 16 << 20


class BackendFinder:
    def __init__(self, source: Source, diagnostics: Diagnostics) -> None:
        self._source, self._diagnostics = source, diagnostics

    def find(self, instructions: set[int]) -> Backends:
        """Return the backends of the method that calls delegates at exactly these instructions.

        An ETDump names neither its program nor its method. If several fit, they must agree.
        """
        fitting = [method for method in self._methods if method.keys() == instructions]
        return fitting[0] if fitting and fitting.count(fitting[0]) == len(fitting) else {}

    @cached_property
    def _methods(self) -> list[Backends]:
        """Read the ETRecord that is named after the dump, or else those of no other dump."""
        source = self._source
        paths = nearest_siblings(source, _CANDIDATES, _MAX_CANDIDATES)
        own = [path for path in paths if source.path and _stem(path) == _stem(source.path)]
        unclaimed = (path for path in paths if not self._has_dump(_stem(path)))
        return [method for path in own or unclaimed for method in self._read(path)]

    def _has_dump(self, stem: str) -> bool:
        return any(sibling(self._source, stem + suffix) for suffix in (".etdp", ".etdump"))

    def _read(self, path: Path) -> list[Backends]:
        try:
            with open_file(path, self._source.others) as record:
                if not is_etrecord(record):
                    return []
            self._source.companions.append(path)
            with zipfile.ZipFile(path) as archive, archive.open("delegate_map") as member:
                methods = orjson.loads(member.read(_MAX_MAP_BYTES))
            return [
                {int(number): str(call["name"])[:100] for number, call in calls.items()}
                for calls in methods.values()
            ]
        except Exception as error:  # each codec has its own, and the JSON may have any shape
            cause = f"{path.name} cannot be read ({error!s:.100}), so it names no backends"
            self._diagnostics.warn(Code.MISSING_DETAIL, cause, "copy the ETRecord again")
            return []


def _stem(path: Path) -> str:
    """Return `mv2` for `mv2_etrecord.bin`, `mv2.etrecord` and `mv2.etdp`."""
    return _KIND.sub("", path.name).strip("._-")
