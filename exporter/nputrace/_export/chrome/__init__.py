"""Chrome trace JSON: the encoder, and edits to the files that it wrote."""
