"""Decide which stored series a capture's runs belong to."""

import sqlite3
from itertools import chain, count

from nputrace._analysis.history.series import SeriesKey, is_same_model, model_in_title
from nputrace._model.serialization import dumps, loads


def series_for(
    db: sqlite3.Connection, key: SeriesKey, title: str, ops: frozenset[int] | None
) -> tuple[int, str]:
    """Return a series' number and its model's name, and add the series if it is new.

    `ops` is given for a model with no name. Its key is then its file's name without a number or a
    date, and other files share the series only if they have the same whole name or the same ops.
    """
    name = key.model
    if ops is not None:
        name = _name_by_ops(db, key, file := model_in_title(title)[1], ops)
    own = key._replace(model=name)
    db.execute(
        "INSERT OR IGNORE INTO series VALUES (NULL, ?, ?, ?, ?, NULL, NULL)", (*own, key.model)
    )
    statement = "SELECT number FROM series WHERE board = ? AND model = ? AND format = ?"
    (number,) = db.execute(statement, own).fetchone()
    if ops is not None:
        statement = "UPDATE series SET file = ?, ops = ? WHERE number = ?"
        db.execute(statement, (file, dumps(ops), number))
    return number, name


def _name_by_ops(db: sqlite3.Connection, key: SeriesKey, file: str, ops: frozenset[int]) -> str:
    """Prefer a series of this board, then the model's name on another board, then a new name."""
    rows = db.execute(
        """SELECT board = ?1, model, file = ?2, ops FROM series WHERE stem = ?3 AND format = ?4
           ORDER BY board = ?1 DESC, file = ?2 DESC, number""",
        (key.board, file, key.model, key.format),
    ).fetchall()
    statement = "SELECT model FROM series WHERE board = ? AND format = ?"
    taken = {model for (model,) in db.execute(statement, (key.board, key.format))}
    for is_own_board, model, is_same_file, stored in rows:
        # An earlier release stored no ops, so the first file continues its series.
        is_same = is_same_file or not stored or is_same_model(loads(stored, frozenset[int]), ops)
        if is_same and (is_own_board or model not in taken):
            return str(model)
    names = chain([key.model, file], (f"{file} ({number})" for number in count(2)))
    return next(name for name in names if name not in taken)
