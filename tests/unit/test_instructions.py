"""Checks the operands, register effects and memory accesses of single instructions."""

import pytest

from sassdiff.analysis.memory_profile import classify_memory_access
from sassdiff.sass.instructions import match_immediate_load, parse_instruction
from sassdiff.sass.operands import format_register_name
from sassdiff.sass.register_effects import get_register_effects


@pytest.mark.parametrize(
    ("text", "reads", "writes"),
    [
        ("FFMA R0, -R1, |R2|, R3", "R1 R2 R3", "R0"),
        ("IMAD.WIDE R2, R5, 0x4, R6", "R5 R6 R7", "R2 R3"),
        ("LDG.E.128 R4, desc[UR4][R2.64+0x10]", "R2 R3 UR4 UR5", "R4 R5 R6 R7"),
        ("STS.64 [R1+UR4], R2", "R1 R2 R3 UR4", ""),
        ("ISETP.GE.AND P0, PT, R0, c[0x0][0x160], !P1", "P1 R0", "P0"),
        ("DADD R2, R4, RZ", "R4 R5", "R2 R3"),
    ],
)
def test_register_effects_include_implicit_registers(text, reads, writes):
    effects = get_register_effects(parse_instruction(text))
    assert set(map(format_register_name, effects.reads)) == set(reads.split())
    assert set(map(format_register_name, effects.writes)) == set(writes.split())


def test_unknown_opcode_may_read_and_write_all_operands():
    effects = get_register_effects(parse_instruction("NEWOP R4, R8"))
    assert not effects.writes
    assert {"R4", "R5", "R8"} <= set(map(format_register_name, effects.reads))
    assert {"R4", "R5", "R8"} <= set(map(format_register_name, effects.may_write))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@P0 LDG.E.U8 R0, desc[UR4][R2.64]", ("load", "global", 8, True)),
        ("ATOMG.E.ADD.F32x4.FTZ.RN.STRONG.GPU PT, R4, desc[UR4][R2.64], R4", ("atomic", "global", 128, False)),
        ("LDTM R0, tmem[UR4]", ("load", "tensor", 32, False)),
        ("STL.64 [R1], R2", ("store", "local", 64, False)),
    ],
)
def test_memory_access_is_classified(text, expected):
    access = classify_memory_access(parse_instruction(text).form)
    assert (access.operation, access.space, access.bits, access.predicated) == expected


@pytest.mark.parametrize(
    ("text", "space"),
    [
        ("UBLKCP.S.S [UR4], [UR6], UR8", "shared"),
        ("UBLKCP.S.G [UR4], [UR6], UR8", "global"),
        ("SUST.D.BA.1D.STRONG.SM.TRAP [R0], R2, UR4, 0x0", "surface"),
        ("TLD.LZ RZ, R0, R0, UR4, 0x0, 1D, 0x1", "texture"),
    ],
)
def test_address_space_is_classified(text, space):
    assert classify_memory_access(parse_instruction(text).form).space == space


@pytest.mark.parametrize(
    "text",
    [
        "MOV R8, 0x3",
        "IMAD.MOV.U32 R8, RZ, RZ, 0x3",
        "HFMA2 R8, -RZ, RZ, 0, 1.78813934326171875e-07",
        "HFMA2.MMA R8, -RZ, RZ, 0, 1.78813934326171875e-07",
    ],
)
def test_immediate_load_is_matched_in_every_form(text):
    register, value = match_immediate_load(parse_instruction(text))
    assert (register.number, value) == (8, 3)


@pytest.mark.parametrize(
    ("text", "expected_form"),
    [
        ("@!PT LDS RZ, [RZ]", "@!PT LDS"),
        ("@PT LDS R0, [R1]", "LDS"),
        ("@!P0 LDG.E R0, [R2.64]", "@P LDG.E"),
        ("LDGSTS.E [R1], [R2.64], !P0", "@P LDGSTS.E"),
        ("LDGSTS.E [R1], [R2.64], !PT", "@!PT LDGSTS.E"),
    ],
)
def test_instruction_form_records_predication(text, expected_form):
    assert str(parse_instruction(text).form) == expected_form


@pytest.mark.parametrize(
    ("text", "expected_offset"),
    [("CALL.REL.NOINC 0xe60", 0xE5), ("CALL.REL.NOINC R6 0x0", None), ("BRA.U !UP0, 0x20", 1)],
)
def test_branch_target_is_parsed_as_instruction_offset(text, expected_offset):
    assert parse_instruction(text, 0x10).jump_offset == expected_offset
