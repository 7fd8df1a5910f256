"""Group inferences into runs, and summarise each run."""
