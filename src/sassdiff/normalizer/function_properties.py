"""Decodes a function's attributes into memory sizes, parameter layout and spill instructions."""

from sassdiff.model.arch import get_arch_number
from sassdiff.normalizer import attributes
from sassdiff.normalizer.entities import Entity
from sassdiff.sass.encoding import INSTRUCTION_BYTES

RESERVED_SHARED_BYTES = 1024  # Per thread block, from sm_80 on.
LITERALS_BANK = 2
_UNKNOWN_STACK_SIZE = 0xFFFFFFFF  # The stack size of a function that uses recursion.
_SPILL_ANNOTATION_KIND = 1
_MIN_SPILL_ANNOTATION_VERSION = (12, 9)
_WORDS_PER_PARAMETER = 3


def get_static_shared_bytes(function: Entity) -> int:
    """Return the static shared memory size of `function`, without the bytes that the system reserves.

    From sm_90 on, the size in a linked cubin includes the reserved bytes.
    """
    size, module = function.get_attribute_value(attributes.SHARED), function.module
    includes_reserved = (
        get_arch_number(module.arch) >= 90 and not module.is_relocatable and size >= RESERVED_SHARED_BYTES
    )
    return size - RESERVED_SHARED_BYTES if includes_reserved else size


def get_shared_bytes(function: Entity) -> int:
    return get_static_shared_bytes(function) + function.get_attribute_value(attributes.DYNAMIC_SHARED)


def get_stack_bytes(function: Entity) -> int:
    stack_size = function.get_attribute_value(attributes.STACK)
    return max(function.get_attribute_value(attributes.FRAME), 0 if stack_size == _UNKNOWN_STACK_SIZE else stack_size)


def get_literal_pool(function: Entity) -> bytes:
    """Return the literal pool of `function`, which holds the constants that do not fit in an instruction."""
    pool = function.tables.get(f".nv.constant{LITERALS_BANK}")
    return pool.content if pool else b""


def get_parameter_range(function: Entity) -> range:
    """Return the byte offsets of the parameters of `function` in constant bank 0."""
    size, start = divmod(function.attributes.get(attributes.PARAMETER_BANK, (0,))[-1], 1 << 16)
    return range(start, start + size)


def get_parameter_layout(function: Entity) -> list[tuple[int, int]]:
    """Return the offset in constant bank 0 and the size of each parameter of `function`, sorted by offset.

    An attribute entry stores the size in one of two bit fields.
    """
    values, start = function.attributes.get(attributes.PARAMETERS, ()), get_parameter_range(function).start
    entries = zip(values[1::_WORDS_PER_PARAMETER], values[2::_WORDS_PER_PARAMETER], strict=False)
    return sorted((start + (packed_offset >> 16), flags >> 18 or flags & 0xFFFF) for packed_offset, flags in entries)


def get_launch_dimensions_offset(arch: int) -> int:
    """Return the offset of blockDim in constant bank 0 on `arch`. gridDim follows it."""
    return 0x360 if arch >= 100 else 0


def get_spill_indices(function: Entity) -> set[int] | None:
    """Return the indices of the spill instructions of `function`, or None if its ptxas did not annotate spills."""
    values = function.attributes.get(attributes.ANNOTATIONS, ())
    version = tuple(int(digits) for digits in function.module.toolkit_version.split(".")[:2] if digits)
    if not values and version < _MIN_SPILL_ANNOTATION_VERSION:
        return None
    return {
        offset // INSTRUCTION_BYTES
        for kind, offset in zip(values[::2], values[1::2], strict=False)
        if kind == _SPILL_ANNOTATION_KIND
    }
