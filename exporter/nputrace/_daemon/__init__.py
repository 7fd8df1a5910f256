"""`nputrace watch`. docs/watch.md states its promises and its limits."""
