"""Compare two runs: whether one is slower, in which ops, and why."""
