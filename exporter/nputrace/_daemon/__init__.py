"""`nputrace watch`. docs/guides/watch.md states its promises and its limits."""
