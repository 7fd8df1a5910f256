"""Serve the daemon's page and the trace viewer, and write the reports of `--html`."""
