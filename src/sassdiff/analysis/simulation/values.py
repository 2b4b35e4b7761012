"""Defines simulated values with their dependence masks, and the sample values that a simulation starts from."""

import math
import random
from collections.abc import Hashable
from functools import lru_cache

import numpy as np
from msgspec import Struct

from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.function_properties import (
    LITERALS_BANK,
    get_launch_dimensions_offset,
    get_literal_pool,
    get_parameter_layout,
    get_parameter_range,
)
from sassdiff.sass.integer_semantics import MASK_32, Number
from sassdiff.sass.operands import ALL_LOCATIONS, FIRST_PREDICATE, Constant, Immediate, Location, OpaqueOperand

# The bits of a dependence mask, which says what a value depends on. They are plain ints because every instruction
# combines them.
DATA = 1 << 0  # A value that is loaded or not computed. The concrete value is then only a sample.
DIVERGENT_DATA = 1 << 1  # Data that can differ between the lanes of a warp. All threads but the first get random bits.
BLOCK_X, BLOCK_Y, BLOCK_Z = 1 << 2, 1 << 3, 1 << 4
BLOCK_INDEX = BLOCK_X | BLOCK_Y | BLOCK_Z
GRID_SIZE = 1 << 5
FAST_PATH = 1 << 6  # The assumption that floats are in the range where the math library takes no slow path.
RECIPROCAL = 1 << 7  # The first operation of an integer division.
_FIRST_ARGUMENT = 1 << 8  # Each 32-bit word of the kernel arguments has its own bit.
ARGUMENTS = -_FIRST_ARGUMENT
RUN_TIME = DATA | GRID_SIZE | ARGUMENTS

SAMPLE_ARGUMENT = 33 * 1024
"""The value of every kernel argument.

It is large as a trip count and aligned as a stride, and its square and cube do not overflow to zero.
"""
_SAMPLE_BLOCK_INDEX, _SAMPLE_GRID_SIZE = 2, 4  # The block is neither the first nor the last.
_SAMPLE_DATA = 1024
_STACK_TOP = 1 << 20
_BLOCK_DIM_WORDS = 3
_POINTER_BYTES = 8
_AXES = "XYZ"
_RANDOM_WORDS = np.frombuffer(random.Random(0).randbytes(4 * 4096), np.uint32).astype(np.int64)


class Comparison(Struct, gc=False):
    """A comparison that a predicate was computed from."""

    instruction_index: int
    relation: str
    left: Number
    right: Number
    dependence_mask: int


class Value(Struct, gc=False):
    """A concrete value, with what it depends on.

    Like the other records of a simulation, it is a Struct because millions are allocated.
    """

    concrete: Number  # An array has one element for each thread of the block.
    dependence_mask: int = 0
    comparisons: tuple[Comparison, ...] = ()


UNKNOWN = DATA | DIVERGENT_DATA
UNKNOWN_PREDICATE = OpaqueOperand("coin")
"""The operand that represents the result of a floating-point comparison."""
type Registers = dict[Hashable, Value]
"""The register state, keyed by location."""


def get_first_lane(value: Number) -> int:
    return value if isinstance(value, int) else int(value[0])


def varies_within_warp(value: Number) -> bool:
    if isinstance(value, int):
        return False
    warps = value.reshape(-1, WARP_SIZE)
    return bool((warps != warps[:, :1]).any())


def _get_thread_ids(block_shape: tuple[int, int, int]) -> Number:
    """Return the linear thread IDs of a block of `block_shape`, padded to a multiple of the warp size."""
    return np.arange(math.ceil(math.prod(block_shape) / WARP_SIZE) * WARP_SIZE)


@lru_cache(maxsize=64)
def _build_launch_values(block_shape: tuple[int, int, int], shape_offset: int) -> dict[Hashable, Value]:
    """Return the values of the thread and lane IDs, `blockDim` and `gridDim`.

    `shape_offset` is the offset of `blockDim` in constant bank 0.
    """
    thread_ids = _get_thread_ids(block_shape)
    indices = (
        thread_ids % block_shape[0],
        thread_ids // block_shape[0] % block_shape[1],
        thread_ids // (block_shape[0] * block_shape[1]),
    )
    values: dict[Hashable, Value] = {
        OpaqueOperand("SR_LANEID"): Value(thread_ids % WARP_SIZE),
        OpaqueOperand("SR_VIRTID"): Value(thread_ids % WARP_SIZE | thread_ids // WARP_SIZE << 8),
    }
    for axis, name in enumerate(_AXES):
        values[OpaqueOperand(f"SR_TID.{name}")] = Value(indices[axis] if block_shape[axis] > 1 else 0)
        values[Constant(0, None, shape_offset + 4 * axis)] = Value(block_shape[axis])
        values[Constant(0, None, shape_offset + 4 * (_BLOCK_DIM_WORDS + axis))] = Value(_SAMPLE_GRID_SIZE, GRID_SIZE)
    return values


class InputValues(dict[Hashable, Value]):
    """The values of operands other than registers. A register that was never written has an unknown value."""

    def __init__(self, function: Entity, arch: int, block_shape: tuple[int, int, int]) -> None:
        super().__init__(_build_launch_values(block_shape, get_launch_dimensions_offset(arch)))
        self.lanes = _get_thread_ids(block_shape) < math.prod(block_shape)
        self.block_axes_mask = 0  # The axes of `blockIdx` that have been read.
        self._literals = get_literal_pool(function)
        self._argument_offsets = get_parameter_range(function)
        self._high_word_offsets = {
            start + 4 for start, size in get_parameter_layout(function) if size == _POINTER_BYTES
        }
        self[UNKNOWN_PREDICATE] = self[FIRST_PREDICATE]

    def __missing__(self, operand: Hashable) -> Value:
        value = self[operand] = self._evaluate_operand(operand)
        return value

    def make_loaded_value(self, address: Value, size: int, location: Location) -> Value:
        """Return a sample value for a load of `size` bytes from `address` into `location`.

        Adjacent elements differ, so that a loop from one loaded offset to the next has iterations.
        """
        sample = _SAMPLE_DATA * (1 + get_first_lane(address.concrete) // size % 2)
        if address.dependence_mask & DIVERGENT_DATA or varies_within_warp(address.concrete):
            return Value(self._make_random_lanes(sample, location) & (1 << 8 * min(size, 4)) - 1, UNKNOWN)
        return Value(sample, DATA | address.dependence_mask & BLOCK_INDEX)

    def _make_random_lanes(self, sample: int, location: Location) -> Number:
        """Return `sample` for the first thread, and random words that `location` selects for the other threads."""
        values = _RANDOM_WORDS[location : location + len(self.lanes)].copy()
        values[0] = sample
        return values

    def _evaluate_operand(self, operand: Hashable) -> Value:
        match operand:
            case Immediate(int(concrete)):
                return Value(concrete & MASK_32)
            case Immediate():
                return Value(_SAMPLE_DATA, DATA)
            case Constant(0, None, offset) if offset in self._argument_offsets:
                concrete = 0 if offset in self._high_word_offsets else SAMPLE_ARGUMENT
                return Value(concrete, _FIRST_ARGUMENT << (offset - self._argument_offsets.start) // 4)
            case Constant(0, None, offset) if offset < self._argument_offsets.start:
                # It can also be an address window or a descriptor, of which only the alignment matters.
                return Value(_STACK_TOP)
            case Constant(bank, None, offset) if bank == LITERALS_BANK and offset + 4 <= len(self._literals):
                return Value(int.from_bytes(self._literals[offset : offset + 4], "little"))
            case Constant(bank, _, offset):
                return Value(_SAMPLE_DATA * (1 + bank + offset), DATA)
            case OpaqueOperand(name):
                return self._read_special_register(name)
            case int(location) if location not in range(FIRST_PREDICATE, len(ALL_LOCATIONS)):
                return Value(self._make_random_lanes(_SAMPLE_DATA, location), UNKNOWN)
            case int(location):
                return Value(self._make_random_lanes(0, location) & 1, UNKNOWN)
        return Value(0, UNKNOWN)

    def _read_special_register(self, name: str) -> Value:
        if name.startswith("SR_CTAID."):
            axis_bit = BLOCK_X << _AXES.index(name[-1])
            self.block_axes_mask |= axis_bit
            return Value(_SAMPLE_BLOCK_INDEX, axis_bit)
        if name in ("SRZ", "SR_CgaCtaId") or name.startswith(("SR_SWIN", "SR_LWIN")):
            return Value(0)
        return self[0] if name.endswith("MASK") else Value(_SAMPLE_DATA, DATA)
