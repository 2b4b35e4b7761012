"""Checks each proof on minimal code that it must accept, and on similar code that it must reject."""

import pytest
from listings import make_listing

from sassdiff.differ.proofs import compare_code

LOADS = "LDS R0, [R8]; LDS R1, [R8+0x4];"
CASES = {
    "identical code": ("MOV R0, R1", "MOV R0, R1", None),
    "definition and use renamed": ("LDS R0, [R8]; STS [R9], R0", "LDS R5, [R8]; STS [R9], R5", "registers-reassigned"),
    "definition renamed without its use": ("LDS R0, [R8]; STS [R9], R0", "LDS R5, [R8]; STS [R9], R0", "operands"),
    "register of wide operand renamed": (
        LOADS + "STS.64 [R9], R0",
        "LDS R0, [R8]; LDS R2, [R8+0x4]; STS.64 [R9], R0",
        "operands",
    ),
    "predicated write renamed without prior definition": (
        "LDS R0, [R8]; @P0 LDS R0, [R7]; STS [R9], R0",
        "LDS R0, [R8]; @P0 LDS R1, [R7]; STS [R9], R1",
        "operands",
    ),
    "induction variable renamed": (
        "MOV R0, R8; IADD3 R0, R0, R9, RZ; @P0 BRA 0x10; STS [R9], R0",
        "MOV R3, R8; IADD3 R3, R3, R9, RZ; @P0 BRA 0x10; STS [R9], R3",
        "registers-reassigned",
    ),
    "loop-carried definition renamed": (
        "MOV R0, R8; STS [R9], R0; LDS R0, [R7]; @P0 BRA 0x10",
        "MOV R0, R8; STS [R9], R0; LDS R1, [R7]; @P0 BRA 0x10",
        "operands",
    ),
    "independent instructions swapped": (
        "FMUL R0, R6, R7; LDS R1, [R8]; STS.64 [R9], R0",
        "LDS R1, [R8]; FMUL R0, R6, R7; STS.64 [R9], R0",
        "reordered",
    ),
    "use moved before definition": (
        "LDS R0, [R8]; FMUL R1, R0, R7; STS [R9], R1",
        "FMUL R1, R0, R7; LDS R0, [R8]; STS [R9], R1",
        "operands",
    ),
    "load moved across aliasing store": (
        "STS [R9], R7; LDS R0, [R8]; STS [R6], R0",
        "LDS R0, [R8]; STS [R9], R7; STS [R6], R0",
        "operands",
    ),
    "load moved across barrier": (
        "BAR.SYNC 0x0; LDS R0, [R8]; STS [R6], R0",
        "LDS R0, [R8]; BAR.SYNC 0x0; STS [R6], R0",
        "operands",
    ),
    "source operands swapped": (
        LOADS + "FFMA R2, R0, R7, R1; STS [R9], R2",
        LOADS + "FFMA R2, R1, R7, R0; STS [R9], R2",
        "operands",
    ),
    "disjoint global stores swapped": (
        "STG.E [R2.64], R0; STG.E [R2.64+0x4], R1",
        "STG.E [R2.64+0x4], R1; STG.E [R2.64], R0",
        "reordered",
    ),
    "possibly volatile shared stores swapped": (
        "STS [R2], R0; STS [R2+0x4], R1",
        "STS [R2+0x4], R1; STS [R2], R0",
        "operands",
    ),
    "load moved across NOP of __syncwarp": (
        "STG.E [R2.64], R0; NOP; LDG.E R1, [R2.64+0x4]; STS [R9], R1",
        "LDG.E R1, [R2.64+0x4]; NOP; STG.E [R2.64], R0; STS [R9], R1",
        "operands",
    ),
    "load moved across bounds check": (
        "@P0 EXIT; LDG.E.CONSTANT R0, [R2.64]; STS [R9], R0",
        "LDG.E.CONSTANT R0, [R2.64]; @P0 EXIT; STS [R9], R0",
        "operands",
    ),
    "load moved across grid dependency wait": (
        "ACQBULK; LDG.E.CONSTANT R0, [R2.64]; STS [R9], R0",
        "LDG.E.CONSTANT R0, [R2.64]; ACQBULK; STS [R9], R0",
        "operands",
    ),
    "address of unused load changed": ("LDG.E R0, [R2.64]", "LDG.E R0, [R4.64]", "operands"),
    "wgmma result read before wait": (
        "WARPGROUP.DEPBAR.LE gsb0, 0x0; FADD R0, R24, R25; STS [R9], R0",
        "FADD R0, R24, R25; WARPGROUP.DEPBAR.LE gsb0, 0x0; STS [R9], R0",
        "operands",
    ),
    "branch moved across BSSY": (
        "BSSY B0, 0x40; @P0 BRA 0x30; STS [R9], R1; BSYNC B0",
        "@P0 BRA 0x30; BSSY B0, 0x40; STS [R9], R1; BSYNC B0",
        "operands",
    ),
    "uniform register written by other threads renamed": (
        "@P0 R2UR UR4, R0; @!P0 STS [UR4], R1",
        "@P0 R2UR UR5, R0; @!P0 STS [UR4], R1",
        "operands",
    ),
    "unused value changed": ("FMUL R0, R1, R2", "FMUL R0, R2, R3", "operands"),
    "opcode changed": ("FMUL R0, R1, R2", "FADD R0, R1, R2", "instruction-mix"),
}


@pytest.mark.parametrize("name", CASES)
def test_first_finding_is_expected_in_both_directions(name):
    first_text, second_text, code = CASES[name]
    for base, head in ((first_text, second_text), (second_text, first_text)):
        findings = compare_code(make_listing(base + "; EXIT"), make_listing(head + "; EXIT")).findings
        assert [finding.code for finding in findings[:1]] == ([code] if code else [])
