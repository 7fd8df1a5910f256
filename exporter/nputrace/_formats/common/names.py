"""Short span names that repeat from run to run. The full ones stay as attributes."""

import re
from functools import lru_cache

from nputrace._model.records import OP_CACHE_SIZE

_MANGLED = re.compile(r"_ZN?L?(?=\d)")
_LENGTH = re.compile(r"\d{1,4}")
_HASH_OR_INDEXES = re.compile(r"_[0-9a-f]{32}.*|(?<!_)(?:_token)?_[_\d]*$")
#: CUTLASS launches everything through one template, whose argument is the real kernel.
_LAUNCHER = r"cutlass\w*+::(?:Kernel2?|device_kernel)<"
_FUNCTION = re.compile(rf"(?:void )?(?:{_LAUNCHER})?(?:\w++::)*+(\w++)[<(>]")
_PYTHON_FRAME = re.compile(r"(?:.*\(\d+\): |\$\S+ )(.+)")
_ADDRESS = re.compile(r" (?:of \w+ object )?at 0x[0-9a-f]+")


@lru_cache(maxsize=OP_CACHE_SIZE)
def short_name(name: str) -> str:
    """Shorten a node's or a kernel's name, by removing its path, its mangling and its indexes."""
    if mangled := _MANGLED.match(name):
        position = mangled.end()
        identifier = ""
        while length := _LENGTH.match(name, position):
            position = length.end() + int(length[0])
            identifier = name[length.end() : position]
            if not name.startswith("_ZN"):
                break
        return identifier or name
    last = name.rpartition("/")[2][:256]
    return _HASH_OR_INDEXES.sub("", last) or last


@lru_cache(maxsize=OP_CACHE_SIZE)
def kernel_name(signature: str) -> str:
    """Shorten a C++ signature to the function's bare name."""
    function = _FUNCTION.match(signature.replace("(anonymous namespace)::", ""))
    return function[1] if function else short_name(signature)


@lru_cache(maxsize=OP_CACHE_SIZE)
def call_name(name: str) -> str:
    """Shorten the name of a call on the host, by removing its source file and any address."""
    if frame := _PYTHON_FRAME.fullmatch(name):
        return frame[1]
    return _ADDRESS.sub("", name).removeprefix("AscendCL@")
