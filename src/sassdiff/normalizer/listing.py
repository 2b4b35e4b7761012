"""Represents a function's instructions without addresses or padding, and with its data references resolved."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from operator import attrgetter

from sassdiff.model.paths import strip_virtual_root
from sassdiff.normalizer import attributes
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.references import Reference, References
from sassdiff.sass.basic_blocks import BasicBlocks, build_subroutine_blocks
from sassdiff.sass.calling_convention import ASSERT_FAIL
from sassdiff.sass.control_flow import ControlFlow
from sassdiff.sass.def_use import find_uses
from sassdiff.sass.encoding import INSTRUCTION_BYTES
from sassdiff.sass.instructions import Instruction, InstructionForm, match_immediate_load
from sassdiff.sass.opcodes import ControlTransfer
from sassdiff.sass.operands import CONSTANT_PATTERN, Location

_RELOCATION_FORMATS = {0x2B: "lo({})", 0x2C: "hi({})", 0x38: "lo({})", 0x39: "hi({})", 0x3E: "lo({})", 0x3F: "hi({})"}
_MAX_STRING_CHARACTERS = 32


type Demangler = Callable[[str], str]


class Listing:
    def __init__(self, function: Entity, instructions: list[Instruction]) -> None:
        self.function = function
        self.instructions = instructions[: _count_executable_instructions(instructions)]
        branch_targets = function.attributes.get(attributes.BRANCH_TARGETS, ())
        self.flow = ControlFlow(
            self.instructions,
            _convert_offsets_to_indices(function.subroutines),
            _convert_offsets_to_indices(branch_targets),
        )
        self.references = References(function, self.flow)

    @cached_property
    def form_counts(self) -> Counter[InstructionForm]:
        return Counter(map(attrgetter("form"), self.instructions))

    @cached_property
    def blocks(self) -> BasicBlocks:
        """The basic blocks of the entire section, with edges from calls into their subroutines."""
        return BasicBlocks(self.flow, self.flow.get_successors, labels=self.references.code_targets.values())

    @cached_property
    def subroutine_blocks(self) -> BasicBlocks:
        return build_subroutine_blocks(self.flow)

    @cached_property
    def indices_by_form(self) -> dict[InstructionForm, list[int]]:
        indices: dict[InstructionForm, list[int]] = {form: [] for form in self.form_counts}
        for index, instruction in enumerate(self.instructions):
            indices[instruction.form].append(index)
        return indices

    @cached_property
    def loop_depths(self) -> list[int]:
        """The loop nesting depth of each instruction."""
        blocks, depths = self.subroutine_blocks, [0] * len(self.instructions)
        for block, depth in Counter(block for loop in blocks.loops for block in loop.blocks).items():
            indices = blocks.instruction_ranges[block]
            depths[indices.start : indices.stop] = [depth] * len(indices)
        return depths

    def find_indices(self, mnemonic_pattern: str) -> list[int]:
        """Return the executable instructions whose mnemonic starts with the regular expression `mnemonic_pattern`."""
        forms = (form for form in self.indices_by_form if re.match(mnemonic_pattern, form.mnemonic))
        return sorted(index for form in forms if not form.never_executes for index in self.indices_by_form[form])

    def is_call(self, index: int) -> bool:
        """Return whether instruction `index` is a real call, and not a CALL that serves as a far branch."""
        has_call_opcode = self.instructions[index].info.transfer is ControlTransfer.CALL
        return has_call_opcode and (self.flow.is_subroutine_call(index) or self.flow.is_external_transfer(index))

    def get_callee_name(self, index: int) -> str:
        """Return the name of the function that instruction `index` calls, or an empty string if it is unknown."""
        jump_offset = self.instructions[index].jump_offset
        return self.flow.callees.get(index) or (
            "" if jump_offset is None else self.function.subroutines.get((index + jump_offset) * INSTRUCTION_BYTES, "")
        )

    def get_instruction_word(self, index: int) -> int:
        return int.from_bytes(
            self.function.content[index * INSTRUCTION_BYTES : (index + 1) * INSTRUCTION_BYTES], "little"
        )

    def format_instruction(self, index: int, format_label: Callable[[int], str], demangle: Demangler) -> str:
        """Return the text of instruction `index`, with labels and symbol names instead of addresses."""
        instruction, references = self.instructions[index], self.references
        operands = instruction.operand_text
        if index in references.code_targets:
            prefix = operands if instruction.jump_offset is not None else re.sub(r"(-RZ, RZ, .*|\S+)$", "", operands)
            return instruction.format_text(prefix + format_label(references.code_targets[index]))
        if use_index := references.bank_offset_loads.get(index):
            slot = _describe_reference(references.data[use_index][0], demangle)
            return instruction.format_text(f"{operands.partition(',')[0]}, slot({slot})")
        if index in references.data:
            return _format_with_reference(instruction, references.data[index][0], demangle)
        if instruction.opcode == "HFMA2" and "-RZ, RZ" in operands and (load := match_immediate_load(instruction)):
            return instruction.format_text(f"{operands.partition(',')[0]}, ={load.value:#x}")
        return instruction.format_text()

    def is_used_only_by_assert(
        self, index: int, register: Location | None, argument_registers: tuple[Location, ...]
    ) -> bool:
        """Return whether only `__assertfail` reads the value that instruction `index` writes to `register`.

        Each such call must receive the value in one of `argument_registers`.
        """
        callees = self.flow.callees
        if register is None or ASSERT_FAIL not in callees.values():
            return False
        register_uses = find_uses(self.flow, index, register)
        return bool(register_uses) and all(
            callees.get(use.instruction_index) == ASSERT_FAIL and use.location in argument_registers
            for use in register_uses or ()
        )


def _convert_offsets_to_indices(offsets: Iterable[int]) -> list[int]:
    return [offset // INSTRUCTION_BYTES for offset in offsets if not offset % INSTRUCTION_BYTES]


def _count_executable_instructions(instructions: list[Instruction]) -> int:
    """Return the length of `instructions` without the padding and the self-branch that ends every function."""
    end = len(instructions)
    while end and instructions[end - 1].mnemonic == "NOP":
        end -= 1
    has_self_branch = (
        end and instructions[end - 1].jump_offset == 0 and instructions[end - 1].form == InstructionForm("BRA")
    )
    return end - 1 if has_self_branch else end


def _format_with_reference(instruction: Instruction, reference: Reference, demangle: Demangler) -> str:
    name, operands = _describe_reference(reference, demangle), instruction.operand_text
    if instruction.constant:
        return instruction.format_text(
            CONSTANT_PATTERN.sub(
                lambda match: f"c[{match[2]}: {name}]" if match[2] else f"c[{name}]", operands, count=1
            )
        )
    name = _RELOCATION_FORMATS.get(reference.mode.relocation_type, "{}").format(name)
    replaced, count = re.subn(r"\b0x0\b(?!.*\b0x0\b)", lambda _: name, operands)
    return instruction.format_text(replaced if count else f"{operands} {name}")


def describe_entity(entity: Entity, demangle: Demangler) -> str:
    if entity.is_anonymous and re.fullmatch(rb"[\x01-\x7f]*\0", entity.content):
        string = strip_virtual_root(entity.content[:-1].decode())
        return json.dumps(string if len(string) <= _MAX_STRING_CHARACTERS else string[:_MAX_STRING_CHARACTERS] + "...")
    if entity.is_anonymous and entity.section:
        return "shared array" if entity.section == "shared" else "unnamed data"
    return demangle(entity.name).partition("(")[0] or demangle(entity.name)


def _describe_reference(reference: Reference, demangle: Demangler) -> str:
    name = describe_entity(reference.target, demangle) + (f"+{reference.offset:#x}" if reference.offset else "")
    if reference.mode.bank is None or not reference.mode.relocation_type:
        return name
    return f"hi(&{name})" if reference.mode.byte_offset else f"&{name}"
