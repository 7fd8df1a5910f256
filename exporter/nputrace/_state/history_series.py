"""Decide which stored series a capture's runs belong to."""

import re
import sqlite3
from collections.abc import Collection
from functools import lru_cache
from itertools import chain, count

from nputrace._analysis.history.series import Identity, Run, SeriesKey, model_in_title
from nputrace._model.serialization import dumps, loads

#: Repeats of one model differ in latency by less than this factor.
_MOST_NOISE = 1.25
_SIDE_BY_SIDE_NS = 3600 * 10**9
_FINAL_DATE = re.compile(r"(?<=\d)[-_. ]20\d\d[-_]?\d\d[-_]?\d\d[\d_:T-]*$")
#: Capture after capture has the same identity, of hundreds of ops.
_stored = lru_cache(maxsize=64)(dumps)


def series_for(
    db: sqlite3.Connection,
    key: SeriesKey,
    title: str,
    identity: Identity | None,
    run: Run | None = None,
    apart_from: Collection[SeriesKey] = (),
) -> tuple[int, str]:
    """Find or add the series that a run belongs to. Return its number and its model's name.

    For a model without a name, `key.model` is its file's name without numbers or dates, and
    `identity` has its ops. It joins a series with that shortened name only if the files' whole
    names are equal, or their ops are alike. It never joins a series in `apart_from`.
    """
    name, file, ops = key.model, None, None
    if identity:
        file, ops = model_in_title(title)[1], _stored(identity)
        name = _name_by_identity(db, key, file, identity, ops, run, apart_from)
    db.execute(
        """INSERT INTO series VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6)
           ON CONFLICT (board, model, format) DO UPDATE SET file = ?5, ops = ?6
           WHERE ?6 NOT NULL""",
        (key.board, name, key.format, key.model, file, ops),
    )
    return series_number(db, key._replace(model=name)), name


def series_number(db: sqlite3.Connection, key: SeriesKey) -> int:
    """Return the number under which a series is stored, or 0 if it is not."""
    statement = "SELECT number FROM series WHERE board = ? AND model = ? AND format = ?"
    return int((db.execute(statement, key).fetchone() or [0])[0])


def _name_by_identity(
    db: sqlite3.Connection,
    key: SeriesKey,
    file: str,
    identity: Identity,
    ops: bytes,
    run: Run | None,
    apart_from: Collection[SeriesKey],
) -> str:
    """Choose the series name for an unnamed model. `ops` is its identity in the stored form.

    It takes the name of a matching series on this board, or else on another board. Without a match,
    it gets a name from its file that this board does not use yet.
    """
    taken: set[str] = set()
    for is_own_board in (True, False):
        rows = db.execute(
            """SELECT number, model, file = ?2, ops FROM series
               WHERE stem = ?3 AND format = ?4 AND (board = ?1) = ?5 AND ops NOT NULL
               ORDER BY file = ?2 DESC, number""",
            (key.board, file, key.model, key.format, is_own_board),
        )
        for number, model, is_same_file, stored in rows.fetchall():
            if key._replace(model=model) in apart_from or model in taken:
                continue
            if is_same_file:
                return str(model)
            is_alike = stored == ops or identity.matches(loads(stored, Identity))
            if is_alike and not (is_own_board and run and _is_variant(db, number, run)):
                return str(model)
        statement = "SELECT model FROM series WHERE board = ? AND format = ?"
        taken = {model for (model,) in db.execute(statement, (key.board, key.format))}
    file = _FINAL_DATE.sub("", file, 1)
    names = chain([key.model, file], (f"{file} ({number})" for number in count(2)))
    return next(name for name in names if name not in taken)


def _is_variant(db: sqlite3.Connection, series: int, run: Run) -> bool:
    """Decide whether a run is another size of a series' model, as `yolo-640` is of `yolo-320`.

    The ops are alike in either case, so it takes a clearly different latency that cannot be a
    change over time. That is so if both ran under one run name within an hour. It is also so if the
    series' files always have the same name, since the number in this file's name is then no
    counter.
    """
    two_nearest = "SELECT * FROM samples WHERE series = ?1 AND part = 0 AND at_ns {} LIMIT 2"
    before, after = map(two_nearest.format, ("< ?2 ORDER BY at_ns DESC", ">= ?2 ORDER BY at_ns"))
    rows = db.execute(
        f"""SELECT near.typical_ns, name, near.at_ns, title
            FROM (SELECT * FROM ({before}) UNION ALL SELECT * FROM ({after})) AS near
            JOIN captures ON number = capture ORDER BY abs(near.at_ns - ?2) LIMIT 2""",
        (series, run.at_ns),
    ).fetchall()
    if not rows or 1 / _MOST_NOISE < run.typical_ns / rows[0][0] < _MOST_NOISE:
        return False
    _, name, at_ns, _ = rows[0]
    is_beside = bool(name) and name == run.name and abs(at_ns - run.at_ns) < _SIDE_BY_SIDE_NS
    has_fixed_name = len(rows) == 2 and len({model_in_title(row[3])[1] for row in rows}) == 1
    return is_beside or has_fixed_name
