from listings import make_function

from sassdiff.differ.matching.kernels import MatchBasis, match_kernels
from sassdiff.normalizer.device_code import TargetEntity
from sassdiff.normalizer.fingerprints import Fingerprinter

ADD = "LDS R0, [R8]; FADD R0, R0, R1; STS [R8], R0; EXIT"
MULTIPLY = "LDS R0, [R8]; FMUL R0, R0, R1; STS [R8], R0; EXIT"
OTHER = "MUFU.RCP R0, R1; DADD R2, R4, R6; POPC R1, R2; BAR.SYNC 0x0; SHFL.UP PT, R0, R1, 0x1, RZ; EXIT"


def match_sides(base_code, head_code):
    """Return the basis of each match. `base_code` and `head_code` map `target:name` to SASS text."""
    bases, heads = (
        [TargetEntity(key.partition(":")[0], make_function(code, key.partition(":")[2])) for key, code in side.items()]
        for side in (base_code, head_code)
    )
    return {
        tuple(kernel and f"{kernel.target}:{kernel.entity.name}" for kernel in (pair.base, pair.head)): pair.basis
        for pair in match_kernels(bases, heads, Fingerprinter())
    }


def test_name_match_takes_precedence_over_code_match():
    matches = match_sides({"a:add": ADD, "a:mul": MULTIPLY}, {"a:add": MULTIPLY, "a:mul": ADD})
    assert set(matches) == {("a:add", "a:add"), ("a:mul", "a:mul")}


def test_kernel_moved_to_another_target_is_matched():
    assert match_sides({"a:add": ADD}, {"b:add": ADD}) == {("a:add", "b:add"): MatchBasis.EVIDENCE}


def test_renamed_kernels_are_matched_by_code():
    matches = match_sides({"a:first": ADD, "a:second": OTHER}, {"a:one": OTHER, "a:two": ADD})
    assert set(matches) == {("a:first", "a:two"), ("a:second", "a:one")}


def test_unrelated_kernels_are_not_matched():
    assert set(match_sides({"a:add": ADD}, {"a:shuffle": OTHER})) == {("a:add", None), (None, "a:shuffle")}
