"""Parse the tables of `msprof op`, which profiles single launches of a kernel.

    Op Name,Op Type,Task Duration(us),Block Dim,Device Id,Pid,Current Freq,Rated Freq,
    toy_gemm,cube,52.000000,2,0,4242,1800,1800,

    block_id,sub_block_id,aic_time(us),aic_cube_ratio,aic_mte2_ratio,aiv_time(us),
    0,cube0,50.000000,0.200000,0.900000,N/A,

`Op Type` is the kind of core. The counters have a row for each block, and the op gets their means.
The simulator's output, the dumps and visualize_data.bin are ignored.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from nputrace._formats.ascend.capture import PREFIX
from nputrace._formats.ascend.schemas import AscendTable, TableKind, TableSchema, attributes
from nputrace._formats.common.names import short_name
from nputrace._input.limits import check_spans
from nputrace._input.tables import Row
from nputrace._model import attributes as attr
from nputrace._model.identity import digest_of_numbers
from nputrace._model.records import RawSpan, Record, Tier, Value, shared_op

_CORES = {"cube": "AI_CORE", "vector": "AI_VECTOR_CORE", "mix": "MIX_AIC"}
#: What the op table calls the same counters.
_OP_TABLE_NAMES = {
    f"{PREFIX}.{ours}": f"{PREFIX}.{theirs}"
    for ours, theirs in (
        ("aic_time_us", "aicore_time_us"),
        ("aic_cube_time_us", "aic_mac_time_us"),
        ("aic_cube_ratio", "aic_mac_ratio"),
    )
}


class KernelLaunches:
    """Collects the kernel launches and the counters in one directory or one file."""

    def __init__(self) -> None:
        self._launches: list[tuple[RawSpan, int]] = []  # each op's span, and its line
        self._counters: dict[str, Value] = {}

    @property
    def has_only_counters(self) -> bool:
        return bool(self._counters) and not self._launches

    def add(self, table: AscendTable) -> None:
        if table.schema.kind is TableKind.BLOCK_COUNTERS:
            self._counters |= _block_means(table)
            return
        for row in table.rows:
            with table.skipping_damaged(row):
                self._launches.append((_launch_span(table.schema, row), row.line))
                check_spans(len(self._launches), "profile fewer launches", row.line)

    def records(self, position: int = 0) -> Iterator[Record]:
        """Yield one inference record for each kernel launch.

        The kernel's name is used as the model's name, so that different kernels are summarised
        apart.
        """
        for span, line in self._launches:
            if len(self._launches) == 1:
                span.annotate(self._counters)
            children = [span]
            if core := str(dict(span.op.attributes).get(attr.CORE_ID, "")):
                op = shared_op(core, Tier.CORE, lane=core, attributes={attr.CORE_ID: core})
                children = [RawSpan(op, None, children=children)]
            root = RawSpan(shared_op("inference", Tier.INFERENCE), span.duration_ns, None, children)
            key = f"{position}.{digest_of_numbers([span.duration_ns or 0])}"
            yield Record(root, key, line=line, model=span.op.name)


def _launch_span(schema: TableSchema, row: Row) -> RawSpan:
    duration_ns = schema.length_ns(row, "task_duration", schema.unit("task_duration") or "us")
    name = schema.text(row, "op_name") or "kernel"
    constant: dict[str, Value] = {attr.OP_NAME: name, attr.OP_TYPE: short_name(name)}
    if device := schema.id(row, "device_id"):
        constant[attr.DEVICE] = device
    if kind := schema.text(row, "op_type"):
        constant[attr.CORE_ID] = _CORES.get(kind.lower(), kind)
    op = shared_op(short_name(name), Tier.OP, attributes=constant | {attr.OP_FALLBACK: False})
    others = schema.others("op_name", "op_type", "task_duration", "device_id")
    return RawSpan(op, duration_ns, attributes=dict(attributes(row, others)))


def _block_means(table: AscendTable) -> dict[str, Value]:
    """Return each hardware counter's mean over the rows of a table, ignoring `N/A` cells.

    Each row is one block of a kernel, on a cube core or a vector core, and has `N/A` for the other
    kind of core's counters. The slowest block's time is returned too.
    """
    columns, values = table.schema.others("block_id", "sub_block_id"), defaultdict(list)
    for row in table.rows:
        for name, value in attributes(row, columns):
            if isinstance(value, int | float):
                values[_OP_TABLE_NAMES.get(name, name)].append(value)
    means: dict[str, Value] = {name: round(fmean(blocks), 6) for name, blocks in values.items()}
    for name in (f"{PREFIX}.aicore_time_us", f"{PREFIX}.aiv_time_us"):
        if name in values:  # the slowest block sets the kernel's duration
            means[f"{name.removesuffix('_us')}_max_us"] = max(values[name])
    return means
