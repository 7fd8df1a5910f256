"""Chrome trace JSON: the encoder, and the daemon's directory of traces."""
