"""The worker that runs in a child interpreter. It imports nothing else of sassdiff, which may be absent there."""
