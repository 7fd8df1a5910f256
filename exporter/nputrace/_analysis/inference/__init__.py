"""Where the time of one inference went, and what is wrong with it."""
