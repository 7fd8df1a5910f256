"""The daemon behind `nputrace watch`. docs/development/daemon.md describes its design."""
