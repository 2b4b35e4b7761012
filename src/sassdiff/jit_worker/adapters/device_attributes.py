"""Provides the attributes of the mock GPU, under the driver API's names, and the register count of a kernel."""

import re

from ..protocol import MockDevice

DEVICE_MEMORY_BYTES = 80 << 30
_RESERVED_SHARED_BYTES = 1024
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00....(.)\x00\x00\x00", re.DOTALL)  # An entry of `.nv.info`.


def get_device_attributes(device: MockDevice) -> dict[str, int]:
    major, minor = device.compute_capability
    return {
        "COMPUTE_CAPABILITY_MAJOR": major,
        "COMPUTE_CAPABILITY_MINOR": minor,
        "MULTIPROCESSOR_COUNT": device.sm_count,
        "WARP_SIZE": 32,
        "MAX_THREADS_PER_BLOCK": 1024,
        "MAX_BLOCK_DIM_X": 1024,
        "MAX_BLOCK_DIM_Y": 1024,
        "MAX_BLOCK_DIM_Z": 64,
        "MAX_GRID_DIM_X": 2**31 - 1,
        "MAX_GRID_DIM_Y": 65535,
        "MAX_GRID_DIM_Z": 65535,
        "MAX_THREADS_PER_MULTIPROCESSOR": device.max_threads_per_sm,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": device.max_blocks_per_sm,
        "MAX_REGISTERS_PER_BLOCK": 65536,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
        "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": device.shared_bytes_per_sm - (_RESERVED_SHARED_BYTES if major >= 8 else 0),
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": device.shared_bytes_per_sm,
        "TOTAL_CONSTANT_MEMORY": 64 << 10,
        "L2_CACHE_SIZE": 50 << 20,
        "CLOCK_RATE": 1_980_000,
        "MEMORY_CLOCK_RATE": 2_619_000,
        "GLOBAL_MEMORY_BUS_WIDTH": 5120,
        "CLUSTER_LAUNCH": int(major >= 9),
        **dict.fromkeys(("UNIFIED_ADDRESSING", "COOPERATIVE_LAUNCH", "MEMORY_POOLS_SUPPORTED"), 1),
        **dict.fromkeys(("CAN_MAP_HOST_MEMORY", "MANAGED_MEMORY", "CONCURRENT_MANAGED_ACCESS"), 1),
    }


def read_register_count(cubin: bytes) -> int:
    """Return the maximum register count of the functions in `cubin`, or 32 if it states none."""
    return max((count[0] for count in _REGISTER_COUNT.findall(cubin)), default=32)
