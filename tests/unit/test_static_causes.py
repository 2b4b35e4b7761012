"""Tests the causes that are facts of the code: synchronization, setmaxnreg, uniformity and narrow conversions."""

import pytest
from listings import make_listing

from sassdiff.impact.static_causes import add_static_causes

BARRIER = "BAR.SYNC.DEFER_BLOCKING 0x0"
STORE, LOAD, GLOBAL_LOAD = "STS [R0], R1", "LDS R2, [R3]", "LDG.E R2, desc[UR4][R2.64]"
COPY = "LDGSTS.E [R0], desc[UR4][R2.64]; LDGDEPBAR"
TMA_COPY = "UTMALDG.2D [UR8], [UR6]"
CONVERSION = "F2FP.SATFINITE.E2M1.F32.PACK_AB_MERGE_C R1, R2, R3, RZ"


def find_causes(base_text, head_text):
    return add_static_causes([], make_listing(f"{base_text}; EXIT"), make_listing(f"{head_text}; EXIT"))


@pytest.mark.parametrize(
    ("strong_text", "weak_text", "code", "expected_detail"),
    [
        (f"{STORE}; {BARRIER}; {LOAD}", f"{STORE}; {LOAD}", "barriers", "a barrier was removed (1 → 0"),
        (f"{BARRIER}; {STORE}; {BARRIER}", f"{STORE}; {BARRIER}", "barriers", "a barrier was removed (2 → 1"),
        (f"{STORE}; FENCE.VIEW.ASYNC.S", STORE, "memory-order", "a proxy fence was removed"),
        ("MEMBAR.SC.GPU", "MEMBAR.SC.CTA", "memory-order", "narrower scope (GPU → CTA)"),
        (f"ACQBULK; {GLOBAL_LOAD}", GLOBAL_LOAD, "async-wait", "a dependent-launch wait was removed"),
        (f"ACQBULK; {GLOBAL_LOAD}", f"{GLOBAL_LOAD}; ACQBULK", "async-wait", "an LDG moved above"),
        ("WARPGROUP.DEPBAR.LE gsb0, 0x1", "WARPGROUP.DEPBAR.LE gsb0, 0x2", "async-wait", "in flight (1 → 2)"),
        ("UTMACMDFLUSH; DEPBAR.LE SB0, 0x0", "UTMACMDFLUSH", "async-wait", "copy wait was removed"),
        (f"{COPY}; DEPBAR.LE SB0, 0x0", f"{COPY}; DEPBAR.LE SB0, 0x1", "async-wait", "in flight (0 → 1)"),
    ],
)
def test_only_weaker_direction_is_flagged(strong_text, weak_text, code, expected_detail):
    (cause,) = find_causes(strong_text, weak_text)
    assert (cause.code, cause.weakens_synchronization) == (code, True)
    assert expected_detail in cause.detail
    (reverse_cause,) = find_causes(weak_text, strong_text)
    assert (reverse_cause.code, reverse_cause.weakens_synchronization) == (code, False)


def test_shared_load_that_crosses_barrier_is_flagged():
    (cause,) = find_causes(f"{STORE}; {BARRIER}; {LOAD}", f"{STORE}; {LOAD}; {BARRIER}")
    assert cause.weakens_synchronization and "an LDS moved above a barrier" in cause.detail


@pytest.mark.parametrize(
    ("base_text", "head_text"),
    [
        ("; ".join([f"{STORE}; {BARRIER}; {LOAD}"] * 4), f"{STORE}; {BARRIER}; {LOAD}"),
        (f"{GLOBAL_LOAD}; DEPBAR.LE SB5, 0x1", GLOBAL_LOAD),
        (f"{BARRIER}; {GLOBAL_LOAD}", f"{GLOBAL_LOAD}; {BARRIER}"),
    ],
    ids=["less unrolling", "scoreboard wait without copies", "global load hoisted above barrier"],
)
def test_compiler_decision_is_no_synchronization_change(base_text, head_text):
    assert find_causes(base_text, head_text) == []


@pytest.mark.parametrize(
    ("base_text", "head_text", "code", "expected_detail"),
    [
        ("USETMAXREG.DEALLOC.CTAPOOL 0x18", "USETMAXREG.DEALLOC.CTAPOOL 0x28", "register-reallocation", "24 → 40"),
        ("USETMAXREG.DEALLOC.CTAPOOL 0x18", "NOP", "register-reallocation", "removed or ignored"),
        (TMA_COPY, f"{TMA_COPY}; @P0 BRA.U.ANY 0x0", "uniformity", "now wraps"),
        (CONVERSION, "NOP", "conversion", "hardware E2M1 conversions were removed"),
    ],
)
def test_static_fact_is_named(base_text, head_text, code, expected_detail):
    (cause,) = find_causes(base_text, head_text)
    assert cause.code == code and expected_detail in cause.detail
