"""Represents a cubin as a graph of functions and data, connected by relocations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sassdiff.normalizer.attributes import Attribute, AttributeValue

KERNEL, FUNCTION, DATA = "kernel", "function", "data"
EXTERN = "extern"  # A symbol that another object or the driver defines.
BANK = "bank"  # A constant bank, whose relocations point to everything that it contains.
VARIABLES_BANK = 3
_MAX_ACCESS_BYTES = 16


class Relocation(NamedTuple):
    offset: int
    type: int
    target: "Entity"
    addend: int


@dataclass(eq=False)
class Module:
    """The properties that all entities of one cubin share."""

    digest: str
    arch: str
    toolkit_version: str
    origin: str
    is_relocatable: bool
    entities: list["Entity"] = field(default_factory=list)
    banks: dict[int, "Entity"] = field(default_factory=dict)

    @cached_property
    def variables(self) -> dict[str, "Entity"]:
        return {entity.label: entity for entity in self.entities if entity.is_variable}

    @cached_property
    def labels(self) -> frozenset[str]:
        return frozenset(entity.label for entity in self.entities if not entity.is_anonymous)


@dataclass(eq=False)
class Entity:
    module: Module = field(repr=False)
    kind: str
    symbol: str
    name: str  # The symbol without module IDs, or the name that a JIT compiler assigned.
    content: bytes = field(default=b"", repr=False)  # The code, or a variable's initializer.
    size: int = 0
    symbol_index: int = 0
    is_root: bool = False  # Whether it is compared directly, and not only as a dependency of a kernel.
    is_anonymous: bool = False
    is_linkable: bool = False
    is_weak: bool = False
    label: str = ""  # The name, with lambda ordinals replaced by the rank among the names that differ only in them.
    attributes: dict[Attribute, AttributeValue] = field(default_factory=dict, repr=False)
    relocations: list[Relocation] = field(default_factory=list, repr=False)
    # A function's literal pool and jump tables, and any unrecognized sections.
    tables: dict[str, "Entity"] = field(default_factory=dict, repr=False)
    subroutines: dict[int, str] = field(default_factory=dict, repr=False)  # The subroutine names, by byte offset.
    mercury: bytes = field(default=b"", repr=False)  # A second encoding of the code, finalized for related GPUs.
    # The constants that a function may read at offsets that its code does not determine. None means any constant.
    indexed_constants: list["Entity"] | None = field(default=None, repr=False)
    diagnostics: tuple[str, ...] = ()
    ptx_digest: str = ""  # It is set only for a function with indexed constants.
    # The following fields describe a variable and its placement.
    section: str = ""
    offset: int = 0
    section_alignment: int = 1
    declared_alignment: int | None = None  # A cubin does not record it.
    is_read_only: bool = False
    is_unused: bool = False  # It is known that no device code references it. Host code may still use it.
    is_host_visible: bool = False  # The host can take its address and pass that to any kernel.

    @property
    def is_variable(self) -> bool:
        return self.kind == DATA and not self.is_anonymous

    @property
    def effective_alignment(self) -> int:
        """The alignment of the variable's address, limited to what an access to it can require."""
        return math.gcd(self.section_alignment, self.offset, self.size, _MAX_ACCESS_BYTES)

    @property
    def is_code(self) -> bool:
        return self.kind in (KERNEL, FUNCTION)

    @property
    def relocation_layout(self) -> list[tuple[int, int, int]]:
        """The relocations without their targets."""
        return [(relocation.offset, relocation.type, relocation.addend) for relocation in self.relocations]

    def get_attribute_value(self, attribute: Attribute) -> int:
        """Return the first element of the value of `attribute`, or 0 if it is absent."""
        return (self.attributes.get(attribute) or (0,))[0]

    def iter_referenced_entities(self) -> Iterator["Entity"]:
        yield from (relocation.target for relocation in self.relocations)
        yield from self.tables.values()
