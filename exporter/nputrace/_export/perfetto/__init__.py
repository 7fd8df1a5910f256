"""Perfetto's own trace format: TrackEvent packets in protobuf."""
