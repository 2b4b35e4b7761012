"""Explains differences in stall counts, scoreboards and reuse flags, which only control when an instruction issues."""

from sassdiff.differ.proofs.unexplained_bits import CodeDifference
from sassdiff.model import finding_kinds
from sassdiff.sass.encoding import SCHEDULING

_SCHEDULING_BITS_FINDING = finding_kinds.SCHEDULING_BITS.make_finding("", "scheduling bits changed")


def prove_scheduling_bits(difference: CodeDifference) -> None:
    for index, bits in list(difference.unexplained_bits.items()):
        if bits & SCHEDULING.mask:
            difference.explain_bits(index, bits & SCHEDULING.mask, _SCHEDULING_BITS_FINDING)
