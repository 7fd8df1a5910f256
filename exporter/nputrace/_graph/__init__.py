"""Model files: their layers, the work that each layer is, and which op ran which."""
