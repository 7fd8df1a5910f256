"""OTLP: encoding, size limits and transport."""
