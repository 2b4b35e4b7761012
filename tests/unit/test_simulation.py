"""Checks simulated access patterns and trip counts, and the parsing of ptxas diagnostics.

The expected wavefront counts are the cycles that benchmarks/impact/rates.cu measures on sm_90.
"""

import numpy as np
import pytest
from listings import make_listing

from sassdiff.analysis.simulation.access_patterns import compute_access_pattern
from sassdiff.analysis.simulation.simulator import SimulationError, simulate_thread_block
from sassdiff.builder.ptxas_diagnostics import parse_ptxas_diagnostics

LANE = np.arange(32)
ALL_LANES = np.ones(32, bool)


@pytest.mark.parametrize(
    ("addresses", "size", "wavefront_count"),
    [
        (LANE * 4, 4, 1),
        (LANE * 128, 4, 32),
        (LANE * 132, 4, 1),
        (LANE * 128 + (LANE ^ 5) * 4, 4, 1),
        (LANE, 1, 1),
        (64, 4, 1),
        (LANE * 8, 8, 2),
        (64, 8, 1),
        (LANE % 16 * 8, 8, 2),
        (LANE * 16, 16, 4),
        (64, 16, 2),
        (LANE // 2 * 16, 16, 2),
        (LANE % 8 * 16, 16, 4),
    ],
)
def test_shared_access_wavefront_count(addresses, size, wavefront_count):
    assert compute_access_pattern(addresses, ALL_LANES, size)[1].wavefront_count == wavefront_count


@pytest.mark.parametrize(
    ("addresses", "lanes", "sectors", "lines"),
    [
        (LANE * 4, ALL_LANES, 4, 1),
        (LANE * 4 + 4, ALL_LANES, 5, 2),
        (LANE * 128, ALL_LANES, 32, 32),
        (LANE * 128, LANE < 3, 3, 3),
        (4, ALL_LANES, 1, 1),
    ],
)
def test_global_access_sector_and_line_counts(addresses, lanes, sectors, lines):
    pattern = compute_access_pattern(addresses + 1024, lanes, 4)[1]
    assert (pattern.sector_count, pattern.line_count) == (sectors, lines)


@pytest.mark.parametrize(
    ("start", "increment", "condition", "trip_count"),
    [
        ("MOV R0, RZ", "IADD3 R0, R0, 0x1, RZ", "ISETP.LT.AND P0, PT, R0, 0x64, PT", 100),
        ("MOV R0, RZ", "IADD3 R0, R0, 0x3, RZ", "ISETP.LE.AND P0, PT, R0, 0x63, PT", 34),
        ("MOV R0, 0x40", "IADD3 R0, R0, -0x8, RZ", "ISETP.NE.AND P0, PT, R0, RZ, PT", 8),
        ("MOV R0, 0x40", "IADD3 R0, R0, -0x1, RZ", "ISETP.GT.AND P0, PT, R0, 0x4, PT", 60),
        ("MOV R0, 0x80", "SHF.R.U32.HI R0, RZ, 0x1, R0", "ISETP.NE.AND P0, PT, R0, RZ, PT", 8),
        ("MOV R0, 0x1", "IMAD.SHL.U32 R0, R0, 0x2, RZ", "ISETP.LT.AND P0, PT, R0, 0x100, PT", 8),
        ("S2R R0, SR_TID.X", "IADD3 R0, R0, 0x20, RZ", "ISETP.LT.AND P0, PT, R0, 0x3e8, PT", 32),
        (
            "MOV R0, RZ",
            "IADD3 R0, R0, -0x1, RZ",
            "ISETP.NE.AND P0, PT, R0, RZ, PT",
            1,
        ),  # This is an empty remainder loop.
    ],
)
def test_trip_count_is_simulated(start, increment, condition, trip_count):
    executions = simulate_thread_block(
        make_listing(f"{start}; {increment}; {condition}; @P0 BRA 0x10; EXIT;"), (32, 1, 1)
    ).executions
    assert sum(execution.execution_count for execution in executions if execution.loops) == trip_count
    assert [execution.likelihood.name for execution in executions if not execution.loops] == ["CERTAIN", "CERTAIN"]


def test_irreducible_control_flow_is_rejected():
    with pytest.raises(SimulationError, match="irreducible"):
        simulate_thread_block(make_listing("@P0 BRA 0x20; NOP; NOP; @P1 BRA 0x10; EXIT;"), (32, 1, 1))


def test_diagnostics_are_grouped_by_function_without_line_numbers():
    log = (
        "ptxas info    : (C7517) wgmma.wait_group is injected in around line 61 by compiler in function '_Z1kv'\n"
        "ptxas warning : Value of threads per SM for entry _Z1jv is out of range. .minnctapersm will be ignored\n"
        "ptxas info    : Compiling entry function '_Z1kv' for 'sm_90'\n"
    )
    assert parse_ptxas_diagnostics(log) == {
        "_Z1kv": ("(C7517) wgmma.wait_group is injected by compiler",),
        "_Z1jv": ("Value of threads per SM is out of range. .minnctapersm will be ignored",),
    }
