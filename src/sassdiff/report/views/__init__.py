"""Each view converts a result into document blocks, independently of the output format."""
