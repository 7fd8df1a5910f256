from nputrace._state.upgrade.migrations import MIGRATIONS
from tests.support.processes import PROJECT


def stored_dump(version):
    """Return the SQL of a database that a real daemon of this version left."""
    dump = (PROJECT / "tests" / "fixtures" / f"state_v{version}.sql").read_text()
    return f"{dump}; PRAGMA user_version = {version};"


def old_schema(version):
    """Return the SQL that makes an empty database of an earlier version."""
    emptying = [f"DELETE FROM {table}" for table in ("progress", "exported", "queue")]
    scripts = [MIGRATIONS[target] for target in range(2, version + 1)]
    steps = ["BEGIN", *emptying, *scripts, f"PRAGMA user_version = {version}", "COMMIT"]
    return stored_dump(1) + ";".join(steps)
