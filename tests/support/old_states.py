import re

from tests.support.processes import PROJECT


def stored_dump(version):
    """Return the SQL of a database of this version. Up to version 3, a real daemon left it."""
    dump = (PROJECT / "tests" / "fixtures" / f"state_v{version}.sql").read_text()
    return f"{dump}; PRAGMA user_version = {version};"


def old_schema(version):
    """Return the SQL that makes an empty database of an earlier version."""
    dump = stored_dump(version)
    return re.sub(r"(?m)^INSERT INTO .*", "", dump) if version <= 3 else dump
