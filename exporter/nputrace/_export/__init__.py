"""Exporters: encode traces, and deliver them to files and OTLP receivers."""
