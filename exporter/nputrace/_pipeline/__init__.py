"""The path from a capture to finished traces, which the commands, daemon and library share."""
