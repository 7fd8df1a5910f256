"""Parse the node and vISA tables of a compiled model.

    header     4096 bytes, with "UPNRS" at 3 and the extension's size at 188
    extension  five sizes and counts; (id, length, name) for each node; (id, count, node ids)
               for each instruction

The program and the weights are ignored. The extension has no magic and has changed before, so the
tables are accepted only when both parse within their stated sizes.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from nputrace._input import limits
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code

_MAGIC, _MAGIC_AT = b"UPNRS", 3
_BLOCK_BYTES = 4096
_EXTENSION_SIZE_AT = 188
_EXTENSION = struct.Struct("<5I")
_ENTRY = struct.Struct("<2I")


class NodeTables(NamedTuple):
    nodes: dict[int, str]
    #: For each instruction in turn, the ids of the nodes that it works for.
    instructions: list[tuple[int, ...]]

    def nodes_of(self, instruction: int) -> tuple[tuple[int, str], ...]:
        """Return the id and the name of each node that an instruction works for."""
        node_ids = self.instructions[instruction] if instruction < len(self.instructions) else ()
        return tuple((node_id, self.nodes.get(node_id, "Unclassified")) for node_id in node_ids)


def refuse_model(source: Source) -> None:
    if not source.first_bytes(_BLOCK_BYTES).startswith(_MAGIC, _MAGIC_AT):
        return
    cause = "this is a Trinity model, which names nodes but holds no times"
    raise CaptureError(Code.COMPANION, cause, "convert a dump or a kernel log that is beside it")


def read_tables(source: Source) -> NodeTables:
    """Return a model's node tables, or raise ValueError with the reason why it has none."""
    header = source.first_bytes(_BLOCK_BYTES)
    if not header.startswith(_MAGIC, _MAGIC_AT) or len(header) < _BLOCK_BYTES:
        raise ValueError("has no .tvn header")
    size = struct.unpack_from("<I", header, _EXTENSION_SIZE_AT)[0] or header[1] * _BLOCK_BYTES
    if not size:
        raise ValueError("was compiled without node tables")
    if limits.exceeds(size, limits.MAX_TVN_TABLE_BYTES):
        cause = f"claims over {limits.scaled(limits.MAX_TVN_TABLE_BYTES) >> 20} MiB of tables"
        raise ValueError(f"{cause} (to read them, {limits.more_memory()})")
    try:
        return _tables(source.first_bytes(_BLOCK_BYTES + size)[_BLOCK_BYTES:])
    except struct.error as error:
        raise ValueError("has tables that are cut short, or in an unknown layout") from error


def _tables(extension: bytes) -> NodeTables:
    _, node_bytes, visa_bytes, node_count, visa_count = _EXTENSION.unpack_from(extension)
    node_table, visa_table = struct.unpack_from(
        f"{node_bytes}s{visa_bytes}s", extension, _EXTENSION.size
    )
    nodes: dict[int, str] = {}
    for node_id, name in _entries(node_table, node_count, item_bytes=1):
        text = name.partition(b"\0")[0].decode(errors="replace")
        nodes.setdefault(node_id, text or f"node {node_id}")
    if not nodes:
        raise ValueError("has an empty node table")
    entries = _entries(visa_table, visa_count, item_bytes=4)
    return NodeTables(nodes, [struct.unpack(f"<{len(ids) // 4}I", ids) for _, ids in entries])


def _entries(table: bytes, count: int, item_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yield each entry's id and items. An entry is an id, a count and the items, unpadded."""
    position = 0
    for _ in range(count):
        entry_id, length = _ENTRY.unpack_from(table, position)
        position += _ENTRY.size
        (items,) = struct.unpack_from(f"{length * item_bytes}s", table, position)
        position += len(items)
        yield entry_id, items
