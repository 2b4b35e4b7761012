"""Tests register renaming in compiled code. A renaming is equivalent only if it covers every use."""

from functools import partial
from itertools import pairwise

import pytest
from helpers import compile_to
from minimal_runtime import minimal_runtime  # noqa: F401

import sassdiff
from sassdiff.binaries.elf import Elf

VECTOR_SOURCE = 'extern "C" __global__ void k(int* y, const int4* x) { int4 v = x[threadIdx.x]; y[0] = v.x; y[9] = v.y; y[20] = v.w; }'
LOOP_SOURCE = """
extern "C" __global__ void k(float* x, float b, int n) {
  float a = x[0];
#pragma unroll 1
  for (int round = 0; round < n; ++round) {
    STATEMENTS
  }
  x[0] = a * b;
}
"""
FFMA_COUNT = 20_000
LDG_OPCODE, STG_OPCODE, FFMA_OPCODE = 0x81, 0x86, 0x23
# The byte offsets of the fields in an instruction word of sm_90.
OPCODE, DESTINATION, SOURCE_A, SOURCE_B, SOURCE_C, STALL_COUNT = 0, 2, 3, 4, 8, 13


@pytest.fixture(scope="module")
def cubin(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("registers") / "k.cubin", VECTOR_SOURCE, "-cubin", "-arch=sm_90")


def compare_with_patched_copy(cubin, output_directory, patch_instructions):
    """Compare `cubin` with a copy whose instruction words `patch_instructions` has modified in place."""
    data = bytearray(cubin.read_bytes())
    code = Elf(memoryview(data)).find_section(".text.k").data
    patch_instructions([code[offset : offset + 16] for offset in range(0, len(code), 16)])
    (output_directory / "k.cubin").write_bytes(data)
    return sassdiff.compare(cubin, output_directory / "k.cubin")


def get_reasons(report):
    ((_, kernel),) = report.kernels()
    return kernel.reasons


def rename_vector_registers(instructions, store_count):
    """Rename the destination of the 128-bit load, and the source of the first `store_count` stores."""
    for instruction in instructions:
        if instruction[OPCODE] == LDG_OPCODE:
            instruction[DESTINATION] += 16
    stores = [instruction for instruction in instructions if instruction[OPCODE] == STG_OPCODE]
    for store in stores[:store_count]:
        store[SOURCE_B] += 16


def rename_ffma_chain(instructions, skipped_index=None):
    """Rename the result of each FFMA, and its uses unless the index of that FFMA is `skipped_index`."""
    chain = [instruction for instruction in instructions if instruction[OPCODE] == FFMA_OPCODE]
    assert len(chain) == FFMA_COUNT
    for index, (producer, consumer) in enumerate(pairwise(chain)):
        register = 100 + index % 50
        producer[DESTINATION] = register
        if index != skipped_index:
            consumer[SOURCE_A] = consumer[SOURCE_B] = consumer[SOURCE_C] = register


def test_renaming_vector_load_and_all_uses_is_equivalent(cubin, tmp_path):
    report = compare_with_patched_copy(cubin, tmp_path, partial(rename_vector_registers, store_count=3))
    assert get_reasons(report) == ("registers",)


def test_renaming_that_misses_implicit_vector_register_is_operand_change(cubin, tmp_path):
    report = compare_with_patched_copy(cubin, tmp_path, partial(rename_vector_registers, store_count=2))
    assert get_reasons(report) == ("operands",)


def test_changed_scheduling_bits_are_reported(cubin, tmp_path):
    def change_stall_count(instructions):
        instructions[1][STALL_COUNT] ^= 2

    report = compare_with_patched_copy(cubin, tmp_path, change_stall_count)
    assert get_reasons(report) == ("schedule",)
    assert "[stall " in report.render("text")


def test_renaming_proof_has_no_size_limit(tmp_path):
    source = LOOP_SOURCE.replace("STATEMENTS", "a = a * a - a;\n" * FFMA_COUNT)
    cubin = compile_to(tmp_path / "base/k.cubin", source, "-cubin", "-arch=sm_90")
    assert get_reasons(compare_with_patched_copy(cubin, tmp_path, rename_ffma_chain)) == ("registers",)
    report = compare_with_patched_copy(cubin, tmp_path, partial(rename_ffma_chain, skipped_index=19_000))
    assert get_reasons(report) == ("operands",)
