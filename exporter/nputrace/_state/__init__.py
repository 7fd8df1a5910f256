"""The daemon's SQLite database. All SQL is in this package."""
