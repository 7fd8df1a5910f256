"""Readers: from a profiler's files to records."""
