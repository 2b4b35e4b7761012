"""Checks that the addresses simulated from compiled code equal the values of the source's index expression."""

import random

import numpy as np
import pytest
from helpers import NVCC, read_listings, run_command

from sassdiff.analysis.simulation.simulator import simulate_thread_block
from sassdiff.analysis.simulation.values import SAMPLE_ARGUMENT

KERNEL_COUNT = 60
THREAD_COUNT = 64
MASK = 0xFFFFFFFF


def convert_to_signed(value):
    return (value + 2**31) % 2**32 - 2**31


def divide_toward_zero(a, b):
    return np.sign(a) * (abs(a) // b)


OPERATIONS = {
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({} * {})": lambda a, b: a * b,
    "({} ^ {})": lambda a, b: a ^ b,
    "({} & ~{})": lambda a, b: a & ~b,
    "({} << ({} & 7))": lambda a, b: a << (b & 7),
    "({} >> ({} & 31))": lambda a, b: a >> (b & 31),
    "unsigned(int({}) >> ({} & 31))": lambda a, b: convert_to_signed(a) >> (b & 31),
    "({} / ({} % 1000 + 1))": lambda a, b: a // (b % 1000 + 1),
    "({} % ({} | 1))": lambda a, b: a % (b | 1),
    "unsigned(int({}) / int({} % 77 + 1))": lambda a, b: divide_toward_zero(convert_to_signed(a), b % 77 + 1),
    "min({}, {})": np.minimum,
    "unsigned(max(int({}), int({})))": lambda a, b: np.maximum(convert_to_signed(a), convert_to_signed(b)),
    "__umulhi({}, {})": lambda a, b: a * b >> 32,
    "__byte_perm({}, {}, 0x5140)": lambda a, b: a & 255 | (b & 255) << 8 | (a & 0xFF00) << 8 | (b & 0xFF00) << 16,
    "unsigned((0x123456789ull * {} + {}) >> 20)": lambda a, b: (0x123456789 * a + b) % 2**64 >> 20,
    "(3ull * {} < 5ull * {} ? 7u : t)": lambda a, b: np.where(3 * a < 5 * b, 7, np.arange(THREAD_COUNT)),
    "(__popc({}) + {})": lambda a, b: np.array([value.bit_count() for value in a], object) + b,
    "(__shfl_xor_sync(~0u, {}, 5) + {})": lambda a, b: a[np.arange(THREAD_COUNT) ^ 5] + b,
}


def generate_expression(generator, depth):
    """Return the text of a random expression of at most `depth` levels, and its value for each thread."""
    if not depth:
        constant = generator.choice([3, 33, 4096, 2654435761])
        text, value = generator.choice(
            [
                ("t", np.arange(THREAD_COUNT)),
                ("t", np.arange(THREAD_COUNT)),
                ("n", SAMPLE_ARGUMENT),
                (f"{constant}u", constant),
            ]
        )
        return text, np.broadcast_to(value, THREAD_COUNT).astype(object)
    template = generator.choice(list(OPERATIONS))
    left_text, left_values = generate_expression(generator, depth - 1)
    right_text, right_values = generate_expression(generator, generator.randrange(depth))
    values = [int(value) & MASK for value in OPERATIONS[template](left_values, right_values)]
    return template.format(left_text, right_text), np.array(values, object)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_simulated_addresses_equal_random_index_expressions(tmp_path, arch):
    generator = random.Random(arch)
    cases = {f"k{index}": generate_expression(generator, 3) for index in range(KERNEL_COUNT)}
    (tmp_path / "k.cu").write_text(
        "".join(
            f'extern "C" __global__ void {name}(double4_32a* x, unsigned n) {{ unsigned t = threadIdx.x; x[{text} % 65521].x = 0; }}\n'
            for name, (text, _) in cases.items()
        )
    )
    run_command(NVCC, "-cubin", f"-arch={arch}", "k.cu", cwd=tmp_path)
    listings = read_listings(tmp_path / "k.cubin")
    data_dependent_count = 0
    for name, (text, values) in cases.items():
        (store,) = [
            traffic
            for execution in simulate_thread_block(listings[name], (THREAD_COUNT, 1, 1)).executions
            if execution.likelihood
            for traffic in execution.traffic
        ]
        sectors = {(store.start_address - SAMPLE_ARGUMENT) // 32 + sector for sector in store.pattern.block_sectors}
        assert store.is_data_dependent or sectors == {value % 65521 for value in values}, text
        data_dependent_count += store.is_data_dependent
    assert data_dependent_count <= KERNEL_COUNT // 4  # A 16-bit division uses float arithmetic, which is not simulated.
