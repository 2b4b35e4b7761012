"""Seeds NumPy's random number generators, so that both sides get the same values."""

from typing import Any

from ..launch_log import LaunchLog
from .patching import Function, wrap_function


def seed_generators(random: Any, launch_log: LaunchLog) -> None:
    random.seed(0)

    @wrap_function(random, "default_rng")
    def create_generator(original: Function, seed: object = None) -> Any:
        return original(0 if seed is None else seed)
