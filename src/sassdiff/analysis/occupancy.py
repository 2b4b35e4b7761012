"""Computes theoretical occupancy: the fraction of an SM's maximum warps that a kernel can keep resident."""

from typing import NamedTuple

from sassdiff.model.gpus import GPUS
from sassdiff.normalizer.function_properties import RESERVED_SHARED_BYTES

WARP_SIZE = 32
_REGISTERS_PER_SM, _PARTITIONS_PER_SM, _REGISTER_ALLOCATION_UNIT = 65536, 4, 256


class Occupancy(NamedTuple):
    fraction: float
    resident_blocks: int
    limiter: str


def compute_occupancy(arch: int, block_size: int, registers: int, shared_bytes: int, barriers: int) -> Occupancy | None:
    """Return the theoretical occupancy, or None if the limits of `arch` are unknown."""
    if (limits := GPUS.get(arch)) is None:
        return None
    warps_per_block = -(-block_size // WARP_SIZE)
    block_limits = {"block size": min(limits.max_blocks, limits.max_threads // WARP_SIZE // warps_per_block)}
    if registers:
        warps_per_partition = (
            _REGISTERS_PER_SM // _PARTITIONS_PER_SM // _round_up(registers * WARP_SIZE, _REGISTER_ALLOCATION_UNIT)
        )
        block_limits["registers"] = warps_per_partition * _PARTITIONS_PER_SM // warps_per_block
    if allocated_bytes := (
        _round_up(shared_bytes + RESERVED_SHARED_BYTES, 128) if arch >= 80 else _round_up(shared_bytes, 256)
    ):
        block_limits["shared memory"] = limits.shared_kib * 1024 // allocated_bytes
    if barriers and arch >= 90:
        block_limits["barriers"] = limits.max_blocks * (2 if arch in (90, 100) else 1) // barriers
    limiter = min(block_limits, key=block_limits.__getitem__)
    return Occupancy(
        round(block_limits[limiter] * warps_per_block * WARP_SIZE / limits.max_threads, 4),
        block_limits[limiter],
        limiter,
    )


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
