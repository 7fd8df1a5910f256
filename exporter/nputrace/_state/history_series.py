"""Decide which stored series a capture's runs belong to."""

import re
import sqlite3
from collections.abc import Collection
from itertools import chain, count

from nputrace._analysis.history.series import Identity, Run, SeriesKey, model_in_title
from nputrace._model.serialization import dumps, loads

#: Repeats of one model differ in latency by less than this factor.
_MOST_NOISE = 1.25
_SIDE_BY_SIDE_NS = 3600 * 10**9
_FINAL_DATE = re.compile(r"(?<=\d)[-_. ]20\d\d[-_]?\d\d[-_]?\d\d[\d_:T-]*$")


def series_for(
    db: sqlite3.Connection,
    key: SeriesKey,
    title: str,
    identity: Identity | None,
    run: Run | None = None,
    apart_from: Collection[SeriesKey] = (),
) -> tuple[int, str]:
    """Return a series' number and its model's name, and add the series if it is new.

    `identity` is given for a model with no name. Its key is then its file's name without a number
    or a date, and other files share the series only if they have the same whole name or are alike.
    `apart_from` has the series that are known to be of other models.
    """
    name = key.model
    if identity:
        name = _name_by_identity(db, key, model_in_title(title)[1], identity, run, apart_from)
    own = key._replace(model=name)
    db.execute(
        "INSERT OR IGNORE INTO series VALUES (NULL, ?, ?, ?, ?, NULL, NULL)", (*own, key.model)
    )
    statement = "SELECT number FROM series WHERE board = ? AND model = ? AND format = ?"
    (number,) = db.execute(statement, own).fetchone()
    if identity:
        remember_identity(db, number, title, identity)
    return number, name


def remember_identity(db: sqlite3.Connection, series: int, title: str, identity: Identity) -> None:
    statement = "UPDATE series SET file = ?, ops = ? WHERE number = ?"
    db.execute(statement, (model_in_title(title)[1], dumps(identity), series))


def _name_by_identity(
    db: sqlite3.Connection,
    key: SeriesKey,
    file: str,
    identity: Identity,
    run: Run | None,
    apart_from: Collection[SeriesKey],
) -> str:
    """Name a model after a like series of this board, or else of another board, or else anew."""
    rows = db.execute(
        """SELECT number, board = ?1, model, file = ?2, ops FROM series
           WHERE stem = ?3 AND format = ?4 AND ops NOT NULL
           ORDER BY board = ?1 DESC, file = ?2 DESC, number""",
        (key.board, file, key.model, key.format),
    ).fetchall()
    statement = "SELECT model FROM series WHERE board = ? AND format = ?"
    taken = {model for (model,) in db.execute(statement, (key.board, key.format))}
    for number, is_own_board, model, is_same_file, stored in rows:
        if key._replace(model=model) in apart_from or (not is_own_board and model in taken):
            continue
        if is_same_file:
            return str(model)
        is_alike = identity.matches(loads(stored, Identity))
        if is_alike and not (is_own_board and run and _is_variant(db, number, run)):
            return str(model)
    file = _FINAL_DATE.sub("", file, 1)
    names = chain([key.model, file], (f"{file} ({number})" for number in count(2)))
    return next(name for name in names if name not in taken)


def _is_variant(db: sqlite3.Connection, series: int, run: Run) -> bool:
    """Decide whether a file with another number is another size of a model, such as `yolo-640`.

    Its latency must differ where that can be no change over time: the series has a file in the
    same run, or the number in its files' name does not count runs.
    """
    rows = db.execute(
        """SELECT samples.typical_ns, name, samples.at_ns, title FROM samples
           JOIN captures ON number = capture WHERE series = ? AND part = 0
           ORDER BY abs(samples.at_ns - ?) LIMIT 2""",
        (series, run.at_ns),
    ).fetchall()
    if not rows:
        return False
    typical_ns, name, at_ns, _ = rows[0]
    is_beside = bool(name) and name == run.name and abs(at_ns - run.at_ns) < _SIDE_BY_SIDE_NS
    has_fixed_name = len(rows) == 2 and len({model_in_title(row[3])[1] for row in rows}) == 1
    is_apart = not 1 / _MOST_NOISE < run.typical_ns / typical_ns < _MOST_NOISE
    return is_apart and (is_beside or has_fixed_name)
