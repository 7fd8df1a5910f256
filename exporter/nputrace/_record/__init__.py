"""Run a model or a program under its profiler, and leave ordinary captures and sidecars."""
