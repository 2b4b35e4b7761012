"""Checks the opcode table and the register effects against nvdisasm's life ranges for compiled code."""

import re
from pathlib import Path

import pytest
from helpers import NVCC, TOOLKIT, run_command
from life_ranges import INSTRUCTION_BYTES, parse_accesses

from sassdiff.binaries.elf import Elf
from sassdiff.model.arch import get_arch_number
from sassdiff.sass.instructions import parse_instruction
from sassdiff.sass.opcodes import OPCODES
from sassdiff.sass.operands import format_register_name
from sassdiff.sass.register_effects import get_register_effects

INSTRUCTION_PATTERN = re.compile(r"/\*[0-9a-f]{4,}\*/ +(.*?) *;")


def iter_instruction_accesses(cubin, arch):
    binary = Elf(memoryview(cubin.read_bytes()))
    output = run_command(TOOLKIT / "bin/nvdisasm", "-c", "-lrm", "narrow", cubin)
    chunks = re.split(r"^\s*\.section\s+(\.text\.[^\s,]+),", output, flags=re.MULTILINE)
    for section, text in zip(chunks[1::2], chunks[2::2], strict=True):
        code = bytes(binary.find_section(section).data)
        for index, (line, access) in enumerate(
            zip(INSTRUCTION_PATTERN.findall(text), parse_accesses(text), strict=True)
        ):
            word = code[index * INSTRUCTION_BYTES : (index + 1) * INSTRUCTION_BYTES]
            yield parse_instruction(line.replace(".reuse", ""), 0, word, get_arch_number(arch)), access


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120"])
def test_register_effects_agree_with_nvdisasm(tmp_path, arch):
    run_command(
        NVCC, "-cubin", f"-arch={arch}", Path(__file__).with_name("instructions.cu"), "-o", tmp_path / "k.cubin"
    )
    opcodes = set()
    for instruction, access in iter_instruction_accesses(tmp_path / "k.cubin", arch):
        opcodes.add(instruction.opcode)
        if instruction.opcode in ("CALL", "RET") or instruction.form.never_executes:
            continue  # The table gives a call the accesses of its callee.
        effects = get_register_effects(instruction)
        reads, writes, may_write = (
            set(map(format_register_name, registers))
            for registers in (effects.reads, effects.writes, effects.may_write)
        )
        if instruction.guard:
            reads |= writes | set(map(format_register_name, instruction.guard.get_locations(1)))
        assert access.reads <= reads, instruction.format_text()
        # The table marks a predicate that a load takes as its last operand as written.
        load_predicates = {name for name in reads if "P" in name} if instruction.info.operation == "load" else set()
        assert access.writes <= writes | may_write | load_predicates, instruction.format_text()
        # The table omits the predicates that `PR` denotes, and from sm_100 on a texture's fourth channel.
        assert writes <= access.writes or re.search("PR|TEX", instruction.format_text()), instruction.format_text()
    assert len(opcodes) > 60 and opcodes <= OPCODES.keys(), opcodes - OPCODES.keys()
