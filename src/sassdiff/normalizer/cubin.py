"""Reads a cubin into entities. Every section is compared, except those in `_IGNORED_SECTIONS`."""

import re
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property

from sassdiff.binaries import elf
from sassdiff.model.paths import VIRTUAL_WORKSPACE
from sassdiff.model.units import Image
from sassdiff.normalizer import attributes
from sassdiff.normalizer.annotations import add_declarations, assign_labels
from sassdiff.normalizer.attributes import read_attributes
from sassdiff.normalizer.entities import (
    BANK,
    DATA,
    EXTERN,
    FUNCTION,
    KERNEL,
    VARIABLES_BANK,
    Entity,
    Module,
    Relocation,
)
from sassdiff.normalizer.stable_names import is_anonymous_symbol, normalize_symbol
from sassdiff.sass.encoding import BitField

_IGNORED_SECTIONS = re.compile(
    r"|\.(shstrtab|strtab|symtab|symtab_shndx)"  # These are read only for the names.
    r"|\.(nv_)?debug_.*|\.nv\.(tileir\.)?debug_.*"  # `.nv_debug.shared` is not debug data, and does not match.
    r"|\.note\.nv\..*|\.nv\.compat"  # These record which tool wrote the cubin, and which GPUs may load it.
    r"|\.nv\.(callgraph|prototype|rel\.action)"  # These are the linker's summaries of the relocations.
    r"|\.nv\.(merc|capmerc)\..*"  # These duplicate the program. Only the code adds information; see `_read_mercury`.
)
_VARIABLE_SECTIONS = re.compile(r"\.nv\.(global|global\.init|constant\d+|shared\..*|local\..*)|\.nv_debug\.shared")
_PER_FUNCTION_BANK = re.compile(r"(\.nv\.constant\d+)\..+")  # A function's literal pool, named after the function.
_MERCURY_CODE_PREFIX = ".nv.capmerc.text."
_SECTION_INDEX_BYTES = 4  # Mercury code starts with the index of the function's code section.
# CUDA 12 stores the barrier count and the register count in the header of a code section.
_BARRIERS_IN_FLAGS, _REGISTERS_IN_INFO = BitField(20, 5), BitField(24, 8)
_MANAGED_FLAG = 0x04
_PLACEMENT_FLAGS = 0x1FF  # The flags of a code section that are not launch attributes.


def read_cubin(data: bytes, image: Image) -> Module:
    module = _CubinReader(elf.Elf(memoryview(data)), image).read_module()
    assign_labels(module.entities)
    if image.declarations:
        add_declarations(module.entities, image.declarations)
    return module


def _extend_attribute(
    function: Entity, attribute: attributes.Attribute, value_format: int, value: attributes.AttributeValue
) -> None:
    function.attributes[attribute] = function.attributes.get(attribute, ()) + value
    function.attributes[attributes.make_format_attribute(attribute)] = (value_format,)


def _normalize_embedded_path(variable: Entity) -> None:
    """Remove the leading slashes from the source tree path that an external build embedded in `variable`.

    The length of that path depends on the machine.
    """
    if variable.is_anonymous and b"/" + VIRTUAL_WORKSPACE.encode() in variable.content:
        variable.content = re.sub(rb"/+(?=%s)" % VIRTUAL_WORKSPACE.encode(), b"", variable.content)
        variable.size = len(variable.content)


class _CubinReader:
    def __init__(self, binary: elf.Elf, image: Image) -> None:
        self._image = image
        self._sections = binary.sections
        self._symbols = binary.read_symbols()
        self._module = Module(
            image.digest, binary.get_arch(), binary.get_toolkit_version(), image.origin, binary.type == elf.RELOCATABLE
        )
        self._functions: dict[int, Entity] = {}  # The key is the index of the code section.
        self._symbol_targets: dict[int, tuple[Entity, int]] = {}  # Each symbol's entity and its offset within it.
        self._variables: defaultdict[int, list[Entity]] = defaultdict(list)  # Each section's variables, by offset.
        self._section_entities: dict[int, Entity] = {}  # The sections that are compared as a single entity.

    def read_module(self) -> Module:
        self._read_symbols()
        for variables in self._variables.values():
            variables.sort(key=lambda variable: (variable.offset, variable.size))
        for index, section in enumerate(self._sections):
            if section.type not in (elf.REL, elf.RELA) and not _IGNORED_SECTIONS.fullmatch(section.name):
                self._read_section(index, section)
        self._read_relocations()
        self._read_mercury()
        return self._module

    def _read_relocations(self) -> None:
        for section in self._sections:
            if section.type in (elf.REL, elf.RELA) and not _IGNORED_SECTIONS.fullmatch(
                self._get_section(section.info).name
            ):
                self._read_relocation_section(section)
        for entity in (*self._module.entities, *self._section_entities.values()):
            entity.relocations.sort(key=lambda relocation: (relocation.offset, relocation.type))

    def _read_mercury(self) -> None:
        """Read each function's Mercury code.

        It distinguishes the scopes `.cluster` and `.gpu`, which the SASS of sm_100 and later does not.
        """
        for section in self._sections:
            function = self._functions_by_symbol.get(section.name.removeprefix(_MERCURY_CODE_PREFIX))
            if function and section.name.startswith(_MERCURY_CODE_PREFIX):
                function.mercury = bytes(section.data[_SECTION_INDEX_BYTES:])

    def _get_section(self, index: int) -> elf.Section:
        if index >= len(self._sections):
            raise elf.build_corruption_error("a section index is out of range")
        return self._sections[index]

    def _get_symbol(self, index: int) -> elf.Symbol:
        if index >= len(self._symbols):
            raise elf.build_corruption_error("a symbol index is out of range")
        return self._symbols[index]

    def _add_entity(self, kind: str, symbol_index: int, content: bytes, size: int) -> Entity:
        symbol = self._symbols[symbol_index]
        name, source_name = normalize_symbol(symbol.name)
        self._module.origin = self._module.origin or source_name
        entity = Entity(
            self._module, kind, symbol.name, self._image.names.get(symbol.name, name), content, size, symbol_index
        )
        entity.is_anonymous = is_anonymous_symbol(symbol.name)
        entity.is_linkable = symbol.binding != elf.LOCAL and not entity.is_anonymous
        entity.is_weak = symbol.binding == elf.WEAK
        is_exported = kind == KERNEL or (entity.is_linkable and kind != EXTERN)
        entity.is_root = symbol.name in self._image.names if self._image.names else is_exported
        self._module.entities.append(entity)
        self._symbol_targets[symbol_index] = entity, 0
        return entity

    def _read_symbols(self) -> None:
        code_labels = []
        for index, symbol in enumerate(self._symbols):
            if not symbol.section_index or symbol.section_index >= len(self._sections):
                extern = self._add_entity(EXTERN, index, b"", symbol.size)
                extern.attributes[attributes.FLAGS] = (symbol.other, symbol.binding, symbol.value)
                continue
            section = self._sections[symbol.section_index]
            if section.name == f".text.{symbol.name}" and symbol.type == elf.FUNCTION_SYMBOL:
                self._add_function(index, section)
            elif section.name.startswith(".text."):
                code_labels.append(index)
            elif symbol.type != elf.SECTION_SYMBOL and not _IGNORED_SECTIONS.fullmatch(section.name):
                self._add_variable(index, section)
        for index in code_labels:
            self._add_code_label(index)

    def _add_code_label(self, symbol_index: int) -> None:
        symbol = self._symbols[symbol_index]
        if function := self._functions.get(symbol.section_index):
            self._symbol_targets[symbol_index] = function, symbol.value
            if symbol.type == elf.FUNCTION_SYMBOL:
                function.subroutines[symbol.value] = normalize_symbol(symbol.name.removeprefix(f"${function.symbol}$"))[
                    0
                ]

    def _add_function(self, symbol_index: int, section: elf.Section) -> None:
        symbol = self._symbols[symbol_index]
        function = self._add_entity(
            KERNEL if symbol.other & elf.ENTRY else FUNCTION, symbol_index, bytes(section.data), section.size
        )
        self._functions[symbol.section_index] = function
        function.diagnostics = (*self._image.diagnostics.get(symbol.name, ()), *self._image.diagnostics.get("", ()))
        function.attributes = {attributes.CODE_ALIGNMENT: (section.alignment,), attributes.FLAGS: (symbol.other,)}
        optional_values = {
            attributes.BARRIERS: _BARRIERS_IN_FLAGS.extract_value(section.flags),
            attributes.ALLOCATED_REGISTERS: _REGISTERS_IN_INFO.extract_value(section.info),
            attributes.SECTION_FLAGS: section.flags & ~_PLACEMENT_FLAGS & ~_BARRIERS_IN_FLAGS.mask,
            attributes.ARCH_VARIANT: {"a": 1, "f": 2}.get(self._module.arch[-1], 0),
            attributes.DYNAMIC_SHARED: self._image.dynamic_shared_bytes,
            attributes.make_packaging_attribute(self._image.packaging): int(self._image.packaging != "SASS"),
        }
        function.attributes |= {attribute: (value,) for attribute, value in optional_values.items() if value}
        if self._image.block:
            function.attributes[attributes.LAUNCH_BLOCK_DIMENSIONS] = self._image.block

    def _add_variable(self, symbol_index: int, section: elf.Section) -> None:
        symbol = self._symbols[symbol_index]
        if section.data and symbol.value + symbol.size > len(section.data):
            raise elf.build_corruption_error("a variable lies outside its section")
        content = bytes(section.data[symbol.value : symbol.value + symbol.size])
        variable = self._add_entity(DATA, symbol_index, content if content.strip(b"\0") else b"", symbol.size)
        _normalize_embedded_path(variable)
        is_user_defined = bool(symbol.size) and not symbol.name.startswith((".nv.", "__nv_reservedSMEM"))
        variable.is_root &= is_user_defined
        managed = int(bool(symbol.other & _MANAGED_FLAG))
        variable.attributes = {attributes.MANAGED: (managed,), attributes.FLAGS: (symbol.other & ~_MANAGED_FLAG,)}
        if "shared" in section.name:
            variable.section = "shared"
            variable.attributes[attributes.ALIGNMENT] = (symbol.value,)  # Before linking, the value is the alignment.
            return
        variable.is_host_visible = is_user_defined and not variable.is_anonymous and not self._image.names
        variable.section = _PER_FUNCTION_BANK.sub(r"\1", normalize_symbol(section.name)[0])
        variable.offset, variable.section_alignment = symbol.value, section.alignment or 1
        self._variables[symbol.section_index].append(variable)

    @cached_property
    def _functions_by_symbol(self) -> dict[str, Entity]:
        return {function.symbol: function for function in self._functions.values()}

    def _read_section(self, index: int, section: elf.Section) -> None:
        if index in self._functions:
            return
        if section.name.startswith(".text."):
            raise elf.build_corruption_error("a code section has no function")
        if section.name == ".nv.info":
            self._read_attributes(section, self._functions.get(section.info))
        elif bank_match := re.fullmatch(r"\.nv\.constant(\d+)", section.name):
            self._read_bank(index, int(bank_match[1]))
        elif owner := self._functions.get(section.info):
            self._read_per_function_section(index, section, owner)
        elif not _VARIABLE_SECTIONS.fullmatch(section.name):
            unknown_section = self._get_section_entity(index, DATA, normalize_symbol(section.name)[0])
            for function in self._functions.values():
                function.tables[unknown_section.name] = unknown_section

    def _read_bank(self, section_index: int, bank_number: int) -> None:
        if self._module.is_relocatable and bank_number == VARIABLES_BANK:
            return  # The linker will lay out this bank, so the code refers to each variable through a relocation.
        bank = self._module.banks[bank_number] = self._get_section_entity(
            section_index, BANK, f"constant bank {bank_number}"
        )
        bank.relocations += [Relocation(variable.offset, 0, variable, 0) for variable in self._variables[section_index]]

    def _read_per_function_section(self, index: int, section: elf.Section, owner: Entity) -> None:
        name = normalize_symbol(section.name.removesuffix(f".{owner.symbol}"))[0]
        if section.name.startswith(".nv.info."):
            self._read_attributes(section, owner)
        elif section.name.startswith(".nv.shared."):
            owner.attributes |= {attributes.SHARED: (section.size,), attributes.SHARED_ALIGNMENT: (section.alignment,)}
        # An all-zero bank 0 only reserves space for the parameters.
        elif name != ".nv.constant0" or bytes(section.data).strip(b"\0"):
            owner.tables[name] = self._get_section_entity(index, DATA, name)

    def _get_section_entity(self, index: int, kind: str, name: str) -> Entity:
        """Return the entity that represents all of section `index`, and create it on first use."""
        if index not in self._section_entities:
            section = self._get_section(index)
            self._section_entities[index] = Entity(
                self._module, kind, name, name, bytes(section.data), section.size, is_anonymous=True
            )
        return self._section_entities[index]

    def _read_attributes(self, section: elf.Section, owner: Entity | None) -> None:
        functions = [owner] if owner else list(self._functions.values())
        for entry in read_attributes(section.data):
            if entry.attribute_id == attributes.EXTERNS_ID:
                calls = {
                    attributes.make_call_attribute(self._resolve_symbol(index)[0].name): (1,) for index in entry.value
                }
                for function in functions:
                    function.attributes |= calls
            elif not owner and self._is_function_attribute(entry):
                self._add_function_attribute(entry)
            else:
                value = self._normalize_attribute_value(entry, owner)
                for function in functions:
                    _extend_attribute(function, entry.attribute, entry.value_format, value)

    def _is_function_attribute(self, entry: attributes.AttributeEntry) -> bool:
        if entry.attribute_id not in attributes.PER_SYMBOL_IDS or not entry.value:
            return False
        return self._get_symbol(entry.value[0]).type == elf.FUNCTION_SYMBOL

    def _add_function_attribute(self, entry: attributes.AttributeEntry) -> None:
        function, offset = self._resolve_symbol(entry.value[0])
        if not offset:
            _extend_attribute(function, entry.attribute, entry.value_format, entry.value[1:])
            return
        attribute = entry.attribute.subroutine_variant
        _extend_attribute(function, attribute, entry.value_format, entry.value[1:])
        # The order of the entries in the cubin depends on the subroutine names.
        function.attributes[attribute] = tuple(sorted(function.attributes[attribute]))

    def _normalize_attribute_value(
        self, entry: attributes.AttributeEntry, owner: Entity | None
    ) -> attributes.AttributeValue:
        """Return the value of `entry`, with a parameter bank's symbol index replaced by whether `owner` owns it."""
        if entry.attribute_id != attributes.PARAMETER_BANK_ID or not entry.value:
            return entry.value
        bank = self._get_section(self._get_symbol(entry.value[0]).section_index)
        belongs_to_owner = owner is not None and bank.name == f".nv.constant0.{owner.symbol}"
        return (int(belongs_to_owner), *entry.value[1:])

    def _resolve_symbol(self, symbol_index: int, addend: int = 0) -> tuple[Entity, int]:
        """Return the entity that symbol `symbol_index` plus `addend` points into, and the offset within it."""
        if symbol_index in self._symbol_targets:
            entity, offset = self._symbol_targets[symbol_index]
            return entity, offset + addend
        section_index = self._get_symbol(symbol_index).section_index
        if variable := self._find_variable(section_index, addend):
            return variable, addend - variable.offset
        section_entity = self._get_section_entity(
            section_index, DATA, normalize_symbol(self._sections[section_index].name)[0]
        )
        section_entity.relocations = section_entity.relocations or [
            Relocation(member.offset, 0, member, 0) for member in self._variables[section_index]
        ]
        return section_entity, addend

    def _find_variable(self, section_index: int, offset: int) -> Entity | None:
        variables = self._variables[section_index]
        index = bisect_right(variables, offset, key=lambda variable: variable.offset) - 1
        return variables[index] if index >= 0 and offset < variables[index].offset + variables[index].size else None

    def _read_relocation_section(self, section: elf.Section) -> None:
        for offset, relocation_type, symbol_index, addend in elf.read_relocations(section):
            owner = self._functions.get(section.info)
            if not owner and (owner := self._find_variable(section.info, offset)):
                offset -= owner.offset
            owner = owner or self._get_section_entity(
                section.info, DATA, normalize_symbol(self._sections[section.info].name)[0]
            )
            owner.relocations.append(Relocation(offset, relocation_type, *self._resolve_symbol(symbol_index, addend)))
