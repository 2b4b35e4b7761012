"""Mutates compiled cubins. A mutant may pass only if an equivalence reason or an allowed reason covers the field."""

import random
import re

import pytest
from helpers import TOOLKIT, compile_to, run_command, write_files
from life_ranges import INSTRUCTION_BYTES, parse_accesses
from msgspec.structs import replace

import sassdiff
from sassdiff.binaries.elf import Elf
from sassdiff.gate.policy import apply_gate
from sassdiff.model.result import Policy
from sassdiff.model.units import Image
from sassdiff.normalizer.cubin import read_cubin

SOURCE = """
#include <cassert>
__constant__ float taps[4] = {1, 2, 3, 4};
__device__ int table[8] = {1, 2, 3, 4, 5, 6, 7, 8};
__device__ int* cursor = &table[2];
extern "C" __global__ void __launch_bounds__(128) mutant(float4* x, double* d, int n) {
  __shared__ float s[128];
  assert(n > 0);
  float4 v = x[threadIdx.x];
  s[threadIdx.x] = v.x * taps[threadIdx.x & 3] + *cursor;
  __syncthreads();
  for (int i = 0; i < n; ++i) if (v.y < i) v.z += s[i & 127];
  x[threadIdx.x] = v;
  *d *= 3.141592653589793;
}
"""
REGISTER_FIELDS = {
    bit for start, size in ((12, 3), (16, 24), (64, 8), (68, 3), (77, 3), (81, 9)) for bit in range(start, start + size)
}
IMMEDIATE = set(range(32, 64))
SCHEDULING = set(range(105, 126))
STRAIGHT_LINE_SOURCE = """
extern "C" __global__ void mutant(float* y, const float* __restrict__ x, int n) {
  float a = x[threadIdx.x], b = x[threadIdx.x + n], c = x[threadIdx.x + 2 * n], d = x[threadIdx.x + 3 * n];
  for (int i = 0; i < 4; ++i) a = a * b - c, b = b * c + d, c = fmaxf(c, d) - a, d = d * a + b;
  y[threadIdx.x] = a, y[threadIdx.x + n] = b - c, y[threadIdx.x + 2 * n] = d;
}
"""
FIELDS_BY_REASON = {"registers": REGISTER_FIELDS, "assert-lines": IMMEDIATE, "addresses": IMMEDIATE}
SOURCE_REGISTER_BYTES = (3, 4, 8)


def find_mutation_ranges(cubin):
    """Return the byte ranges of `cubin` that hold code, data and attributes, each as an offset and a size."""
    binary = Elf(memoryview(cubin))

    def get_range(section):
        return cubin.index(bytes(section.data)), len(section.data)

    data_ranges = []
    for symbol in binary.read_symbols():
        if symbol.name in ("taps", "table"):
            section_offset, _ = get_range(binary.sections[symbol.section_index])
            data_ranges.append((section_offset + symbol.value, symbol.size))
    data_ranges += [get_range(section) for section in binary.sections if section.name == ".nv.constant2.mutant"]
    return {
        "code": [get_range(binary.find_section(".text.mutant"))],
        "data": data_ranges,
        "attributes": [get_range(binary.find_section(name)) for name in (".nv.info", ".nv.info.mutant")],
    }


def is_parsable(cubin):
    """Return whether `cubin` can be parsed. If it cannot, a comparison is an error, which also fails the gate."""
    try:
        read_cubin(cubin, Image("0" * 64))
    except sassdiff.SassdiffError:
        return False
    return True


def compare_mutants(directory, original, mutants, **options):
    """Compare the cubin `original` with each of `mutants`, whose keys become the target names."""
    write_files(directory / "base", dict.fromkeys(mutants, original))
    write_files(directory / "head", mutants)
    return sassdiff.compare(directory / "base", directory / "head", sassdiff.Options(**options))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_bit_flip_fails_gate_unless_reason_covers_its_field(tmp_path, arch):
    original = compile_to(tmp_path / "original.cubin", SOURCE, "-cubin", f"-arch={arch}").read_bytes()
    generator = random.Random(arch)
    ranges = find_mutation_ranges(original)
    mutants, flips = {}, {}
    for kind, count in (("code", 300), ("data", 40), ("attributes", 120)):
        for index in range(count):
            offset, size = generator.choice(ranges[kind])
            bit = generator.randrange(8 * size)
            mutant = bytearray(original)
            mutant[offset + bit // 8] ^= 1 << bit % 8
            if is_parsable(bytes(mutant)):
                name = f"{kind}{index}.cubin"
                mutants[name] = bytes(mutant)
                flips[name] = kind, bit % 128, bit // 128

    report = compare_mutants(tmp_path, original, mutants)
    assert len(report.units) == len(flips) > 400
    for unit, kernel in report.kernels():
        kind, bit, _ = flips[unit.target]
        assert kernel.status != "identical", (unit.target, bit)
        if kernel.status == "equivalent":
            assert kind == "code", unit.target
            assert any(bit in FIELDS_BY_REASON[reason] for reason in kernel.reasons), (unit.target, bit)
        else:
            assert not kernel.passed, (unit.target, bit)
    assert sum(kernel.status == "equivalent" for _, kernel in report.kernels()) < 8

    for unit, kernel in apply_gate(replace(report, policy=Policy(allow=("schedule",)))).kernels():
        kind, bit, instruction_index = flips[unit.target]
        if kernel.passed and kernel.status != "equivalent":
            assert kind == "code", unit.target
            is_padding = instruction_index >= kernel.base.instructions
            assert bit in SCHEDULING or is_padding, (unit.target, bit)


def read_mutant_code(cubin):
    return bytes(Elf(memoryview(cubin)).find_section(".text.mutant").data)


def disassemble_functions(cubin_path):
    """Return the instructions before the EXIT of each function, with the registers that nvdisasm says they access."""
    output = run_command(TOOLKIT / "bin/nvdisasm", "-c", "-lrm", "narrow", cubin_path)
    functions = []
    for section in re.split(r"^\s*\.section\s+\.text\.", output, flags=re.MULTILINE)[1:]:
        lines = re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) *;", section.replace(".reuse", ""))
        functions.append(list(zip(lines[: lines.index("EXIT")], parse_accesses(section), strict=False)))
    return functions


def disassemble_mutants(cubin_path, arch, original_code, mutant_codes):
    """Disassemble each of `mutant_codes` with a single nvdisasm process, whose startup dominates the time.

    This compiles one copy of the kernel per mutant to `cubin_path`, and overwrites the code of each copy.
    """
    copies = [STRAIGHT_LINE_SOURCE.replace("mutant", f"mutant{index}") for index in range(len(mutant_codes))]
    compile_to(cubin_path, "".join(copies), "-cubin", f"-arch={arch}")
    cubin, *suffixes = cubin_path.read_bytes().split(original_code)
    for code, suffix in zip(mutant_codes, suffixes, strict=True):
        cubin += code + suffix
    cubin_path.write_bytes(cubin)
    return disassemble_functions(cubin_path)


def evaluate_stores(instructions, value_numbers):
    """Execute straight-line `instructions` symbolically, and return the value number of each store.

    Equal expressions get equal numbers in `value_numbers`. This shares no code with the proofs.
    """
    values, stores = {}, []
    for line, access in instructions:
        registers = re.findall(r"\bU?[RP]\d+", line)
        operands = [values.get(name, name) for name in registers[1 if access.writes else 0 :]]
        all_inputs = sorted(str(values.get(name, name)) for name in access.reads)
        operation = re.sub(r"\b(U?[RP])\d+", r"\1", line)
        value_number = value_numbers.setdefault((operation, *operands, *all_inputs), len(value_numbers))
        for result_index, name in enumerate(sorted(access.writes, key=lambda name: (len(name), name))):
            values[name] = value_number, result_index
        if line.startswith("ST"):
            stores.append(value_number)
    return stores


def generate_swap_mutants(generator, cubin, instruction_count):
    """Return mutants of `cubin` by file name. Each swaps two source registers or two adjacent instructions."""
    code_offset = cubin.index(read_mutant_code(cubin))

    def choose_instruction_offset(count):
        return code_offset + INSTRUCTION_BYTES * generator.randrange(count)

    mutants = {}
    for index in range(350):
        if index % 10:
            size = 1
            first = choose_instruction_offset(instruction_count) + generator.choice(SOURCE_REGISTER_BYTES)
            second = choose_instruction_offset(instruction_count) + generator.choice(SOURCE_REGISTER_BYTES)
        else:
            size = INSTRUCTION_BYTES
            first = choose_instruction_offset(instruction_count - 1)
            second = first + INSTRUCTION_BYTES
        mutant = bytearray(cubin)
        mutant[first : first + size] = cubin[second : second + size]
        mutant[second : second + size] = cubin[first : first + size]
        if mutant != cubin:
            mutants[f"{index}.cubin"] = bytes(mutant)
    return mutants


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_allow_schedule_passes_only_mutants_with_equal_dataflow(tmp_path, arch):
    original_path = compile_to(tmp_path / "original.cubin", STRAIGHT_LINE_SOURCE, "-cubin", f"-arch={arch}")
    original = original_path.read_bytes()
    (original_instructions,) = disassemble_functions(original_path)
    mutants = generate_swap_mutants(random.Random(arch), original, len(original_instructions))

    report = compare_mutants(tmp_path, original, mutants, allow=["schedule"])
    passed_targets = [unit.target for unit, kernel in report.kernels() if kernel.passed]
    assert len(report.units) > 250
    assert len(passed_targets) > 5

    passed_codes = [read_mutant_code(mutants[target]) for target in passed_targets]
    functions = disassemble_mutants(tmp_path / "passed.cubin", arch, read_mutant_code(original), passed_codes)
    assert any(instructions != original_instructions for instructions in functions)
    value_numbers = {}
    expected_stores = evaluate_stores(original_instructions, value_numbers)
    assert len(expected_stores) == 3
    for target, instructions in zip(passed_targets, functions, strict=True):
        assert evaluate_stores(instructions, value_numbers) == expected_stores, target
