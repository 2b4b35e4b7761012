"""Each writer serializes document blocks or a result in one output format."""
