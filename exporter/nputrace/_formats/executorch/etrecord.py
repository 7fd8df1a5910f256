"""Find the backend of each partition in an ETRecord beside the dump.

An ETRecord is a zip. Only its member `delegate_map` is read, which is JSON:

    {"forward": {"0": {"name": "XnnpackBackend", "delegate_map": {}}, "3": {...}}}

The other members hold weights, inputs and pickles, and are never opened.
"""

import io
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import orjson

from nputrace._formats.common.whole_file import read_whole
from nputrace._formats.executorch import is_etrecord
from nputrace._input.limits import MAX_ETDUMP_BYTES
from nputrace._input.siblings import nearest_siblings, sibling
from nputrace._input.source import Source, StoredBytes, open_file
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics

#: By the number of each instruction that calls a delegate, the name of its backend.
Backends = dict[int, str]

#: Only so many files with such names are opened, so that a large directory costs no more.
_USUAL_NAMES, _OTHER_NAMES, _MAX_CANDIDATES = "(?i)etrec", r"\.(?:bin|zip)$", 8
_KIND = re.compile(r"(?i)[._-]?(?:etrecord|etdump|etdp)|(?:\.(?:bin|gz|log|txt|zip))+$")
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
        """The backends of each method in the ETRecords beside the dump.

        An ETRecord that is named after the dump is preferred. One named after another is ignored.
        """
        source = self._source
        paths = self._etrecords(_USUAL_NAMES) or self._etrecords(_OTHER_NAMES)
        own = [path for path in paths if source.path and _stem(path) == _stem(source.path)]
        unclaimed = (path for path in paths if not self._has_dump(_stem(path)))
        return [method for path in own or unclaimed for method in self._read(path)]

    def _has_dump(self, stem: str) -> bool:
        return any(sibling(self._source, stem + suffix) for suffix in (".etdp", ".etdump"))

    def _etrecords(self, pattern: str) -> list[Path]:
        found = []
        for path in nearest_siblings(self._source, pattern, _MAX_CANDIDATES):
            with suppress(OSError, CaptureError), open_file(path, self._source.others) as file:
                found += [path] if is_etrecord(file) else []
        return found

    def _read(self, path: Path) -> list[Backends]:
        self._source.companions.append(path)
        try:
            with open_file(path, self._source.others) as record:
                methods = orjson.loads(_delegate_map(record))
            return [
                {int(number): str(call["name"])[:100] for number, call in calls.items()}
                for calls in methods.values()
            ]
        except Exception as error:  # each codec has its own, and the JSON may have any shape
            cause = f"{path.name} cannot be read ({error!s:.100}), so it names no backends"
            self._diagnostics.warn(Code.MISSING_DETAIL, cause, "copy the ETRecord again")
            return []


def _delegate_map(record: Source) -> bytes:
    file: io.BytesIO | StoredBytes = StoredBytes(record)
    if record.is_compressed():
        file = io.BytesIO(read_whole(record, MAX_ETDUMP_BYTES, "decompress it"))
    with ZipFile(file) as archive, archive.open("delegate_map") as member:
        # Only these two methods can stop at a given size.
        if archive.getinfo(member.name).compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError("it is compressed in an unusual way")
        return member.read(_MAX_MAP_BYTES)


def _stem(path: Path) -> str:
    """Return `mv2` for `mv2_etrecord.bin`, `mv2.etrecord` and `mv2.etdp`."""
    return _KIND.sub("", path.name).strip("._-")
