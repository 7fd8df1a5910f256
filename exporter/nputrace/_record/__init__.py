"""Run a model or a program under its profiler for `nputrace record`, and keep the captures."""
