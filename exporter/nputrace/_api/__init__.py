"""The Python API, which `nputrace` exports. docs/reference/library.md describes it."""
