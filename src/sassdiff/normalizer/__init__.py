"""Normalizes cubins into entities that contain no addresses, indices or paths, and their code into listings."""
