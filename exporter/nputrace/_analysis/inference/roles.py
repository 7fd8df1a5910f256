"""Classify each span of a tree shape as a level, a core, an operator, or a part of an operator."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from nputrace._model import attributes as attr
from nputrace._model.columns import picker
from nputrace._model.records import OP_CACHE_SIZE, Op, Schedule, Tier, Timing, Value
from nputrace._model.shapes import Shape, memoised

#: The names of a level or subgraph and of those around it, outermost first. The root's is empty.
Path = tuple[str, ...]

#: From this size, a tree may be only one part of its inference.
PART_SPANS = 10_000


class Rows:
    """A fixed list of row numbers. `of(column)` quickly picks those rows' values from a column."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self.numbers = list(numbers)
        #: Takes these rows from a column.
        self.of = picker(self.numbers)


@dataclass(slots=True, eq=False)
class Level:
    """The spans above the ops, such as a runtime step or subgraph, that have one name and parent.

    All the cores of a subgraph together count as one level.
    """

    op: Op
    #: Its spans; or for a derived one, which is no measurement, the spans that it covers.
    rows: list[int] = field(default_factory=list)
    #: The nearest spans inside it that are measurements.
    inner: list[int] = field(default_factory=list)
    holds_ops: bool = False


class _Around(NamedTuple):
    """The level, operator and core that enclose a span's children, while the tree is walked."""

    path: Path
    holder: Level
    derived: tuple[list[int], ...] = ()
    operator: int | None = None
    core: str | None = None


class Roles:
    """Sorts the spans of a tree shape into levels, cores and operators.

    An *operator* is an op span that has a type, or that has no op above it. Any other op span, such
    as a kernel, is a part of the operator around it. An accelerator's partition that lists no ops
    is an operator too, if it was matched to a model file's layers.
    """

    def __init__(self, shape: Shape) -> None:
        self.ops, self.parents = ops, parents = shape.ops, shape.parents
        self.memo: dict[object, object] = {}
        self.levels: dict[Path, Level] = {(): Level(ops[0], [0])}
        #: The rows that show when each core was busy.
        self.cores: dict[str, list[int]] = defaultdict(list)
        #: For each subgraph that is divided among numbered cores, the rows of each of them.
        self.teams: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        #: The operator of each op row, and the numbered core of those operators that have one.
        self.operator_of: dict[int, int] = {}
        self.core_of: dict[int, str] = {}
        #: The children of the op rows that have any.
        self.nested: dict[int, list[int]] = defaultdict(list)

        pairs = zip(ops, parents, strict=True)
        self._around_cores = {parent for op, parent in pairs if op.tier is Tier.CORE}
        around = {0: _Around((), self.levels[()])}
        for row, (op, parent) in enumerate(zip(ops, parents, strict=True)):
            is_context = op.schedule is Schedule.ASIDE and ops[parent].tier is not Tier.OP
            if parent in around and not is_context:
                is_op = op.tier is Tier.OP or attr.OP_MAIN_LAYER in facts(op)
                add = self._add_op if is_op else self._add_level
                around[row] = add(row, op, around[parent])
        self.op_rows = Rows(self.operator_of)

    def _add_op(self, row: int, op: Op, around: _Around) -> _Around:
        if around.operator is None:
            _hold(row, around)
            around.holder.holds_ops = True
        else:
            self.nested[self.parents[row]].append(row)
            if attr.OP_TYPE not in facts(op):
                self.operator_of[row] = around.operator
                return around
        self.operator_of[row] = row
        if around.core:
            self.core_of[row] = around.core
        return _Around(around.path, around.holder, (), row, around.core)

    def _add_level(self, row: int, op: Op, around: _Around) -> _Around:
        derived, core = op.timing is Timing.DERIVED, around.core
        # The first is from --full-hierarchy; the second is a core's driver time, around its own.
        if (derived and op.name == op.tier) or (op.tier is Tier.CORE and row in self._around_cores):
            return around
        if op.tier is Tier.CORE:
            busy = self.cores[op.lane or op.name]
            if derived:
                return around._replace(derived=(*around.derived, busy))
            busy.append(row)
            number = facts(op).get(attr.CORE_ID)
            if op.schedule is Schedule.PARALLEL and isinstance(number, int):
                core, device = f"core{number}", str(facts(op).get(attr.DEVICE, ""))
                self.teams[_subgraph_name(op, device)][core].append(row)
        path = (*around.path, "cores" if op.tier is Tier.CORE else _level_name(op))
        level = self.levels.setdefault(path, Level(op))
        if derived:
            return around._replace(path=path, derived=(*around.derived, level.rows))
        level.rows.append(row)
        _hold(row, around)
        return _Around(path, level, core=core)


def _hold(row: int, around: _Around) -> None:
    for rows in (around.holder.inner, *around.derived):
        rows.append(row)


def _level_name(op: Op) -> str:
    if op.lane and op.lane.endswith(op.name):
        return op.lane  # it also names the device, where there are several
    return _subgraph_name(op, op.name)


def _subgraph_name(op: Op, name: str) -> str:
    subgraph = str(facts(op).get(attr.SUBGRAPH_ID, ""))
    if subgraph in ("", name, *name.split()):
        return name
    return f"{name} {'#' * subgraph[0].isdigit()}{subgraph}"


@lru_cache(maxsize=OP_CACHE_SIZE)
def facts(op: Op) -> dict[str, Value]:
    return dict(op.attributes)


def unmangled(op: Op, attribute: str) -> str:
    """Return an op's attribute as text, or the op's name if that is missing or a mangled symbol."""
    text = str(facts(op).get(attribute, ""))
    return op.name if not text or text.startswith("_Z") else text


@lru_cache(maxsize=OP_CACHE_SIZE)
def type_of(op: Op) -> str:
    return unmangled(op, attr.OP_TYPE)


def is_type_total(op: Op) -> bool:
    """Whether a span stands for all the ops of its type."""
    names = facts(op)
    is_total = op.timing is Timing.AVERAGED or attr.TOTAL in names
    return is_total and attr.OP_TYPE in names and attr.OP_NAME not in names


roles_of = memoised(Roles)
