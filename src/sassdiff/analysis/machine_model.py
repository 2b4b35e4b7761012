"""Holds the throughputs and latencies of each GPU generation. docs/causes.md gives their sources."""

from typing import NamedTuple

from sassdiff.sass.pipes import Pipe


class MachineModel(NamedTuple):
    """The throughputs of one SM per cycle. Those of the pipes are in thread-level operations."""

    fp32: int
    fp64: int
    fp16: int  # Each operation is on a pair of values.
    tensor: int  # FP16 multiply-adds.
    warp_tensor: int  # FP16 multiply-adds without wgmma or tcgen05.
    l1_bytes: int
    dram_bytes: float  # The SM's share of the bandwidth, on the largest GPU of the generation.
    is_validated: bool = False  # Whether the model was checked against timings on hardware.

    def get_throughput(self, pipe: Pipe) -> int:
        throughputs = {Pipe.FP32: self.fp32, Pipe.FP64: self.fp64, Pipe.HALF: self.fp16, Pipe.TENSOR: self.tensor}
        return throughputs.get(pipe) or _COMMON_THROUGHPUTS[pipe]


_COMMON_THROUGHPUTS = {Pipe.MULTIPLY: 64, Pipe.INTEGER: 64, Pipe.SPECIAL: 16}
_MODELS_BY_ARCH = {
    70: MachineModel(64, 32, 64, 512, 512, 128, 7.0),
    75: MachineModel(64, 2, 64, 512, 512, 64, 5.0),
    80: MachineModel(64, 32, 128, 1024, 1024, 128, 11.0),
    86: MachineModel(128, 2, 64, 512, 512, 128, 6.0),
    89: MachineModel(128, 2, 64, 512, 512, 128, 3.0),
    90: MachineModel(128, 64, 128, 2048, 1152, 128, 12.0, is_validated=True),
    100: MachineModel(128, 64, 128, 4096, 1152, 128, 26.0),
    103: MachineModel(128, 2, 128, 4096, 1152, 128, 26.0),
    110: MachineModel(128, 2, 128, 4096, 1152, 128, 8.0),
    120: MachineModel(128, 2, 64, 512, 512, 128, 4.0),
}

ISSUE_SLOTS = 4  # The warp-level instructions per cycle.
L2_BYTES = 32 << 20
L1_STACK_BYTES = 160 << 10  # A guess at the capacity that the other uses of L1 leave for stacks.
SECTOR_BYTES, LINE_BYTES = 32, 128

# The costs in SM cycles were measured on sm_90, and are used for all architectures.
L2_SECTOR_CYCLES = 1.1
L2_STORE_SECTOR_CYCLES = 1.2
L2_STORE_LINE_CYCLES = 3.6
ATOMIC_SECTOR_CYCLES = 3.5  # For a global atomic.
ATOMIC_COLLISION_CYCLES = 4.5  # For each additional thread of a warp with the same global address.
CONTENDED_ATOMIC_CYCLES = 150.0  # For a sector, when all blocks share one cache line.
LINES_PER_WAVEFRONT = 4  # The cache lines that L1 can look up at once.
# The fraction of an atomic's cycles during which streaming accesses stall too. It is fitted to timed edits.
ATOMIC_INTERFERENCE = 0.5
COMPARE_AND_SWAP_FACTOR = 4.0  # A guess at the cost with retries, relative to a native atomic.
CONSTANT_REPLAY_CYCLES = 2.0
SHUFFLE_CYCLES = 1.0
BARRIER_CYCLES = 2.0
BRANCH_CYCLES = 0.5
DRIVER_CALL_CYCLES = 500.0  # A guess, for a call such as printf.

# The latencies are the cycles that a warp waits for a result on a busy GPU. They are fitted to timed edits.
DRAM_LATENCY = 800
L2_LATENCY = 450
L1_LATENCY = 32
FENCE_LATENCIES = {"CTA": 700, "GPU": 1500, "SYS": 4000}
BARRIER_LATENCY = 30
BRANCH_LATENCY = 8
DEFAULT_LATENCY = 20


def get_machine_model(arch: int) -> MachineModel:
    """Return the model of `arch`. An architecture that is not listed gets the model of the nearest earlier one."""
    return _MODELS_BY_ARCH[max((known for known in _MODELS_BY_ARCH if known <= arch), default=min(_MODELS_BY_ARCH))]
