"""The hardware limits of each architecture."""

from typing import NamedTuple


class Gpu(NamedTuple):
    """The first three fields are the limits of one SM. The others describe a typical product."""

    shared_kib: int
    max_blocks: int
    max_threads: int
    name: str
    sm_count: int

    @property
    def limits(self) -> tuple[int, int, int]:
        return self.shared_kib, self.max_blocks, self.max_threads


GPUS = {
    70: Gpu(96, 32, 2048, "Tesla V100-SXM2-32GB", 80),
    75: Gpu(64, 16, 1024, "Tesla T4", 40),
    80: Gpu(164, 32, 2048, "NVIDIA A100-SXM4-80GB", 108),
    86: Gpu(100, 16, 1536, "NVIDIA GeForce RTX 3090", 82),
    87: Gpu(164, 16, 1536, "Orin", 16),
    88: Gpu(100, 16, 1536, "NVIDIA GPU", 12),
    89: Gpu(100, 24, 1536, "NVIDIA GeForce RTX 4090", 128),
    90: Gpu(228, 32, 2048, "NVIDIA H100 80GB HBM3", 132),
    100: Gpu(228, 32, 2048, "NVIDIA B200", 148),
    103: Gpu(228, 32, 2048, "NVIDIA B300", 148),
    107: Gpu(228, 16, 1024, "NVIDIA GPU", 148),
    110: Gpu(228, 24, 1536, "NVIDIA Thor", 20),
    120: Gpu(100, 24, 1536, "NVIDIA GeForce RTX 5090", 170),
    121: Gpu(100, 24, 1536, "NVIDIA GB10", 48),
}
