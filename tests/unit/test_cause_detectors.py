"""Checks each cause detector on small listings, whose expected counts follow from their text."""

import pytest
from listings import split_instructions
from profile_diffs import ASSUMED_LAUNCH, FMA, make_diff, make_kernel_text, make_loop, make_profile

from sassdiff.impact.causes import find_causes

LOAD = "LDG.E R5, desc[UR4][R2.64+0x400];"
SHARED_ADDRESS = "IMAD.SHL.U32 R9, R0, 0x4, RZ;"
LOCAL_ACCESSES = "MOV R9, 0x100; STL [R9], R4; LDL R4, [R9];"
ATOMIC = "REDG.E.ADD.F32.FTZ.RN.STRONG.GPU desc[UR4][{}.64], R4;"
FP64_MULTIPLY = "F2F.F64.F32 R10, R4; DMUL R10, R10, R12; F2F.F32.F64 R4, R10;"
WGMMA = "HGMMA.64x8x16.F32 R24, gdesc[UR8], R24, gsb0;"
WGMMA_WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x0;"
ASYNC_COPY = "LDGSTS.E [R9], desc[UR4][R2.64]; LDGDEPBAR; DEPBAR.LE SB0, {:#x};"


def make_global_load(lane_stride):
    return f"IMAD.WIDE R10, R1, {lane_stride:#x}, R6; LDG.E R5, desc[UR4][R10.64];"


def make_shared_load(lane_stride):
    return f"IMAD R9, R0, {lane_stride:#x}, RZ; LDS R5, [R9];"


def find_findings(base, head, code):
    return [cause.finding for cause in find_causes(make_diff(base, head)) if cause.finding.code == code]


# Each case has a base, a head that is worse, the finding code, and the expected detail.
REGRESSIONS = {
    "strided global load": (
        make_loop(make_global_load(4)),
        make_loop(make_global_load(128)),
        "coalescing",
        "global loads access 4 → 32 sectors per request: stride of 128 bytes between lanes",
    ),
    "data-dependent global address": (
        make_global_load(4),
        "IMAD.WIDE R10, R4, 0x4, R6; LDG.E R5, desc[UR4][R10.64]",
        "coalescing",
        "global accesses with data-dependent coalescing 0 → 1 per thread",
    ),
    "32-way bank conflict": (
        make_shared_load(132),
        make_shared_load(128),
        "bank-conflicts",
        "a shared load has a 32-way bank conflict (previously none)",
    ),
    "larger bank conflict": (
        make_shared_load(8),
        make_shared_load(32),
        "bank-conflicts",
        "a shared load has an 8-way bank conflict (previously a 2-way conflict)",
    ),
    "divergent constant address": (
        SHARED_ADDRESS + "LDC R5, c[0x3][R8]",
        SHARED_ADDRESS + "LDC R5, c[0x3][R9]",
        "constant-reads",
        "a warp's threads now read different constant addresses: serialized reads 0 → 1 per thread",
    ),
    "split vector load": (
        "IMAD.WIDE R10, R1, 0x8, R6; LDG.E.64 R12, desc[UR4][R10.64]",
        "IMAD.WIDE R10, R1, 0x8, R6; LDG.E R12, desc[UR4][R10.64]; LDG.E R13, desc[UR4][R10.64+0x4]",
        "access-width",
        "1 LDG.64 became 2 LDG.32 per thread",
    ),
    "generic access": (
        make_loop(SHARED_ADDRESS + "LDS R5, [R9]"),
        make_loop(SHARED_ADDRESS + "LD.E R5, desc[UR4][R2.64]"),
        "address-space",
        "shared accesses became generic: generic accesses 0 → 1 per iteration",
    ),
    "coherent load": (
        make_loop(LOAD.replace("LDG.E", "LDG.E.CONSTANT")),
        make_loop(LOAD),
        "read-only",
        "loads are no longer read-only, as when __restrict__ is removed: read-only loads 1 → 0 per iteration",
    ),
    "additional load": (make_loop(FMA), make_loop(FMA + LOAD), "memory-traffic", "global loads 0 → 1 per iteration"),
    "atomic in loop": (
        make_loop(FMA),
        make_loop(FMA + ATOMIC.format("R2")),
        "atomics",
        "global atomics 0 → 1 per iteration",
    ),
    "wider fence scope": (
        "MEMBAR.SC.CTA",
        "MEMBAR.SC.SYS",
        "memory-order",
        "system-scope fences 0 → 1 per thread, replacing block-scope fences",
    ),
    "FP64 promotion": (
        make_loop("FMUL R4, R4, R12"),
        make_loop(FP64_MULTIPLY),
        "fp64",
        "double-precision operations 0 → 3 per iteration",
    ),
    "reciprocal": (
        make_loop(FMA),
        make_loop(FMA + "MUFU.RCP R4, R4"),
        "division",
        "hardware reciprocals 0 → 1 per iteration",
    ),
    "sine": (make_loop(FMA), make_loop(FMA + "MUFU.SIN R4, R4"), "math-function", "hardware sines 0 → 1 per iteration"),
    "unfused multiply-add": (
        make_loop(FMA),
        make_loop("FMUL R4, R4, R4; FADD R4, R4, 1"),
        "fma",
        "multiply-adds are no longer fused: FMAs 1 → 0 per iteration",
    ),
    "barrier in loop": (make_loop(FMA), make_loop(FMA + "BAR.SYNC 0x0"), "barriers", "barriers 0 → 1 per iteration"),
    "tensor core operation removed": (
        make_loop("HMMA.16816.F32 R12, R16, R20, R12"),
        make_loop(FMA),
        "tensor-core",
        "HMMA.16816.F32 operations 1 → 0 per iteration",
    ),
    "serialized wgmma": (
        make_loop(2 * WGMMA + WGMMA_WAIT),
        make_loop(2 * (WGMMA + WGMMA_WAIT)),
        "tensor-core",
        "wgmma is serialized: waits 1 → 2 per iteration",
    ),
    "shallower copy pipeline": (
        SHARED_ADDRESS + make_loop(ASYNC_COPY.format(2)),
        SHARED_ADDRESS + make_loop(ASYNC_COPY.format(0)),
        "async-copy",
        "a wait leaves 2 → 0 groups of asynchronous copies in flight",
    ),
    "unrolling removed": (
        make_loop(4 * FMA, stride=4),
        make_loop(FMA),
        "unrolling",
        "the loop is no longer unrolled 4 times",
    ),
    "smaller unroll factor": (
        make_loop(8 * FMA, stride=8),
        make_loop(2 * FMA, stride=2),
        "unrolling",
        "unroll factor 8 → 2",
    ),
    "full unrolling removed": (
        16 * FMA,
        make_loop(FMA, bound="0x10"),
        "unrolling",
        "a loop of 16 iterations is no longer fully unrolled",
    ),
    "longer loop body": (make_loop(FMA), make_loop(3 * FMA), "loop-work", "instructions 4 → 6 per iteration"),
    "larger trip count": (
        make_loop(FMA, bound="0x40"),
        make_loop(FMA, bound="0x80"),
        "loop-work",
        "trip count 64 → 128",
    ),
    "longer straight-line code": (FMA, 11 * FMA, "loop-work", "instructions 10 → 20 per thread"),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_regression_is_detected(name):
    base, head, code, expected_detail = REGRESSIONS[name]
    assert [(finding.detail, finding.worse) for finding in find_findings(base, head, code)] == [(expected_detail, True)]


@pytest.mark.parametrize("name", REGRESSIONS)
def test_reverted_regression_is_improvement(name):
    base, head, code, _ = REGRESSIONS[name]
    assert [finding.worse for finding in find_findings(head, base, code)] == [False]


@pytest.mark.parametrize("name", REGRESSIONS)
def test_unchanged_code_has_no_cause(name):
    _, head, _, _ = REGRESSIONS[name]
    assert find_causes(make_diff(head, head)) == []


@pytest.mark.parametrize(
    ("name", "unrelated_code"),
    [
        ("split vector load", "memory-traffic"),
        ("split vector load", "coalescing"),
        ("generic access", "memory-traffic"),
        ("additional load", "coalescing"),
        ("longer loop body", "fma"),
        ("larger trip count", "unrolling"),
    ],
)
def test_regression_is_not_attributed_to_unrelated_cause(name, unrelated_code):
    base, head, _, _ = REGRESSIONS[name]
    assert find_findings(base, head, unrelated_code) == []


@pytest.mark.parametrize(
    ("has_spills", "code", "expected_detail"),
    [
        (True, "spill", "registers start to spill: spill loads and stores 0 → 2 per iteration"),
        (
            False,
            "local-array",
            "an array or a struct moved to local memory (64 bytes): local loads and stores 0 → 2 per iteration",
        ),
    ],
)
def test_spill_annotation_distinguishes_spill_from_local_array(has_spills, code, expected_detail):
    head = make_profile(make_loop(FMA + LOCAL_ACCESSES), stack_bytes=64, has_spills=has_spills)
    findings = [cause.finding for cause in find_causes(make_diff(make_loop(FMA), head))]
    local_findings = [
        (finding.code, finding.detail) for finding in findings if finding.code in ("spill", "local-array")
    ]
    assert local_findings == [(code, expected_detail)]


def test_atomics_to_one_address_increase_contention():
    (finding,) = find_findings(ATOMIC.format("R2"), ATOMIC.format("R6"), "atomics")
    assert (finding.change, finding.worse) == ("atomic contention increased", True)


def test_branch_on_lane_parity_increases_divergence():
    template = "LOP3.LUT R9, R0, {:#x}, RZ, 0xc0, !PT; ISETP.NE.AND P1, PT, R9, RZ, PT; @P1 BRA $end; {} end:"
    per_warp_branch = template.format(32, 200 * FMA)
    per_lane_branch = template.format(1, 200 * FMA)
    (finding,) = find_findings(per_warp_branch, per_lane_branch, "divergence")
    assert (finding.change, finding.worse) == ("warps diverge more", True)


def test_unmodelled_instruction_has_no_direction():
    causes = find_causes(make_diff(FMA, FMA + "NANOSLEEP 0x14"))
    (cause,) = [cause for cause in causes if cause.finding.code == "other-work"]
    assert cause.finding.detail == "NANOSLEEP instructions 0 → 1 per thread"
    assert (cause.finding.worse, cause.is_modelled) == (None, False)


def test_register_count_limits_occupancy():
    # An SM has 65,536 registers and 2,048 threads, so 64 registers per thread allow half of them.
    (finding,) = find_findings(make_profile(FMA, registers=32), make_profile(FMA, registers=64), "occupancy")
    assert (finding.detail, finding.worse) == ("occupancy decreased from 100% to 50%, now limited by registers", True)


def test_occupancy_finding_states_assumed_block_size():
    base = make_profile(FMA, ASSUMED_LAUNCH, registers=32)
    head = make_profile(FMA, ASSUMED_LAUNCH, registers=64)
    (finding,) = find_findings(base, head, "occupancy")
    assert finding.change == "occupancy may have changed"
    assert finding.detail.endswith("if blocks have 256 threads")


def test_added_ptxas_warning_sorts_first():
    head = make_profile(make_loop(3 * FMA), diagnostics=(".minnctapersm will be ignored",))
    finding = find_causes(make_diff(make_loop(FMA), head))[0].finding
    assert (finding.code, finding.worse) == ("compiler-warning", True)
    assert finding.detail == "ptxas now warns: .minnctapersm will be ignored"


def test_specific_cause_sorts_before_instruction_count():
    causes = find_causes(make_diff(make_loop("FMUL R4, R4, R12"), make_loop(FP64_MULTIPLY)))
    assert [cause.finding.code for cause in causes] == ["fp64", "loop-work"]


def test_finding_is_located_on_side_that_has_instruction():
    without_barrier, with_barrier = make_loop(FMA), make_loop(FMA + "BAR.SYNC 0x0")
    expected_index = split_instructions(make_kernel_text(with_barrier)).index("BAR.SYNC 0x0")
    (added,) = find_findings(without_barrier, with_barrier, "barriers")
    (removed,) = find_findings(with_barrier, without_barrier, "barriers")
    assert (added.base_position, added.position) == (None, expected_index)
    assert (removed.base_position, removed.position) == (expected_index, None)
    assert (added.opcodes, added.in_loop) == (("BAR",), True)
