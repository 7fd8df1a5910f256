"""The page, the viewer and `--html`: a read-only server, its routes, templates and static files."""
