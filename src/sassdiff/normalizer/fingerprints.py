"""Computes digests that decide the comparison of most kernels from their bytes, without disassembly."""

import hashlib
from functools import cache

import numpy as np

from sassdiff.model.arch import get_arch_number
from sassdiff.normalizer.entities import VARIABLES_BANK, Entity, Module
from sassdiff.runtime.graphs import find_reachable_nodes, iter_strongly_connected_components
from sassdiff.sass.encoding import CONSTANT_ADDRESS, CONSTANT_BANK, INSTRUCTION_BYTES, MIN_128_BIT_ARCH, NOP, BitField

_NOP_OPCODE = NOP.to_bytes(INSTRUCTION_BYTES, "little")[:1]
# A kernel that takes the address of a __constant__ variable adds an offset to the base address in this slot of bank 0,
# and never names bank 3. Each key is the highest architecture that uses the slot.
_CONSTANT_WINDOW_OFFSETS = {89: 0x50, 90: 0xD0, 121: 0x120}


def get_constant_window_offset(module: Module) -> int | None:
    return next(
        (offset for max_arch, offset in _CONSTANT_WINDOW_OFFSETS.items() if get_arch_number(module.arch) <= max_arch),
        None,
    )


def has_128_bit_instructions(function: Entity) -> bool:
    return get_arch_number(function.module.arch) >= MIN_128_BIT_ARCH and not len(function.content) % INSTRUCTION_BYTES


def split_instruction_words(code: bytes) -> "np.ndarray[tuple[int, int], np.dtype[np.uint64]]":
    """Return the low and the high 64 bits of each instruction in `code`."""
    return np.frombuffer(code, "<u8").reshape(-1, 2)


def get_opcode_bytes(function: Entity) -> bytes:
    """Return one opcode byte per instruction of `function`, without padding, for estimating similarity."""
    return function.content[::INSTRUCTION_BYTES].rstrip(_NOP_OPCODE)


def _extract_field(
    low_halves: "np.ndarray[tuple[int], np.dtype[np.uint64]]", field: BitField
) -> "np.ndarray[tuple[int], np.dtype[np.uint64]]":
    return (low_halves & np.uint64(field.mask)) >> np.uint64(field.start)


def find_referenced_banks(entity: Entity) -> list[Entity]:
    """Return the constant banks that `entity` may read.

    An immediate can look like a bank number, so the result is an over-approximation.
    """
    banks, window_offset = entity.module.banks, get_constant_window_offset(entity.module)
    if not entity.is_code or not banks:
        return []
    if not has_128_bit_instructions(entity) or window_offset is None:
        return list(banks.values())
    low_halves = split_instruction_words(entity.content)[:, 0]
    bank_numbers = _extract_field(low_halves, CONSTANT_BANK).astype(np.uint8).tobytes()
    addresses = _extract_field(low_halves, CONSTANT_ADDRESS)  # In most encodings, this field is twice the offset.
    takes_address = bool(((addresses == window_offset) | (addresses == 2 * window_offset)).any())
    return [
        bank
        for bank_number, bank in sorted(banks.items())
        if (bank_number < 32 and bank_number in bank_numbers) or (bank_number == VARIABLES_BANK and takes_address)
    ]


def get_dependencies(entity: Entity) -> list[Entity]:
    """Return all entities that `entity` may call, read or point to."""
    return [*entity.iter_referenced_entities(), *find_referenced_banks(entity)]


class Fingerprinter:
    """Computes and memoizes the fingerprints of entities.

    Equal fingerprints imply equal code, attributes, callees and data, and equal names except that of the entity itself.
    """

    def __init__(self) -> None:
        self._fingerprints: dict[Entity, bytes] = {}
        self._get_dependencies = cache(get_dependencies)

    def __call__(self, entity: Entity) -> bytes:
        if entity not in self._fingerprints:
            for component in iter_strongly_connected_components(entity, self._get_unhashed_dependencies):
                self._hash_component(component)
        return self._fingerprints[entity]

    def _get_unhashed_dependencies(self, entity: Entity) -> list[Entity]:
        return [dependency for dependency in self._get_dependencies(entity) if dependency not in self._fingerprints]

    def _hash_component(self, component: list[Entity]) -> None:
        """Derive the fingerprints of the strongly connected `component` from one shared digest.

        The members are hashed in an order that does not depend on the cubin's layout.
        """
        start = min(component, key=lambda entity: (not entity.is_code, entity.is_anonymous, entity.name))
        members = find_reachable_nodes([start], self._get_unhashed_dependencies)
        member_indices = {member: index.to_bytes(8) for index, member in enumerate(members)}
        chunks = []
        for member in members:
            chunks.append(_compute_shallow_digest(member))
            for dependency in self._get_dependencies(member):
                chunks += [
                    b"" if dependency is member else dependency.name.encode(),
                    member_indices.get(dependency) or self._fingerprints[dependency],
                ]
        component_digest = _hash_chunks(*chunks)
        for member, index in member_indices.items():
            self._fingerprints[member] = _hash_chunks(component_digest, index)


def _compute_shallow_digest(entity: Entity) -> bytes:
    layout = (
        entity.kind,
        entity.size,
        entity.relocation_layout,
        list(entity.tables),
        sorted(entity.subroutines.items()),
    )
    alignment = entity.declared_alignment or (entity.section_alignment, entity.effective_alignment)
    properties = (
        entity.section,
        alignment,
        entity.is_linkable and not entity.is_code,
        sorted(entity.attributes.items()),
    )
    return _hash_chunks(entity.content, entity.mercury, repr((layout, properties)).encode())


def _hash_chunks(*chunks: bytes) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(len(chunk).to_bytes(8))
        digest.update(chunk)
    return digest.digest()
