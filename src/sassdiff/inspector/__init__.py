"""Inspects one kernel without a comparison: its performance problems, its loops and its annotated listing."""
