"""Provides the infrastructure of every step: the cache, the scheduler, child processes and text sanitization."""
