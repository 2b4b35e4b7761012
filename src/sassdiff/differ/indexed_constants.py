"""Matches `__constant__` variables that are read at a computed offset. The PTX names them, but the cubin does not."""

import struct

from sassdiff.normalizer.entities import Entity


def match_indexed_constants(base: Entity, head: Entity) -> list[tuple[Entity, Entity]] | None:
    """Return the corresponding indexed constants of the functions `base` and `head`.

    Return None if they cannot be matched, so that the entire bank must be compared.
    """
    base_constants, head_constants = base.indexed_constants, head.indexed_constants
    if base_constants is None or head_constants is None or len(base_constants) != len(head_constants):
        return None
    if base.ptx_digest == head.ptx_digest:
        return list(zip(base_constants, head_constants, strict=True))
    # With different PTX, equal code reads the same variable only if that variable has the same offset.
    head_by_offset = {variable.offset: variable for variable in head_constants}
    if all(variable.offset in head_by_offset for variable in base_constants):
        return [(variable, head_by_offset[variable.offset]) for variable in base_constants]
    return None


def compute_offset_deltas(base: Entity, head: Entity) -> set[int]:
    """Return the nonzero distances in bytes by which the indexed constants moved from `base` to `head`.

    The result is empty unless both functions have the same PTX, because only then can nothing else change an immediate.
    """
    if not base.ptx_digest or base.ptx_digest != head.ptx_digest:
        return set()
    return {
        head_constant.offset - base_constant.offset
        for base_constant, head_constant in match_indexed_constants(base, head) or ()
    } - {0}


def is_shifted_literal_pool(base: Entity, head: Entity, offset_deltas: set[int]) -> bool:
    """Return whether the literal pools `base` and `head` differ, but only by values in `offset_deltas`.

    On sm_80, a constant's offset can be a literal in the function's pool.
    """
    if base.content == head.content or base.size != head.size or base.size % 4 or base.relocations or head.relocations:
        return False
    base_literals, head_literals = (struct.unpack(f"<{len(pool.content) // 4}I", pool.content) for pool in (base, head))
    return all(
        base_literal == head_literal or head_literal - base_literal in offset_deltas
        for base_literal, head_literal in zip(base_literals, head_literals, strict=True)
    )
