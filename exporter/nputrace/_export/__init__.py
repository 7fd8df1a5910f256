"""From traces to bytes, and from there to files and collectors."""
