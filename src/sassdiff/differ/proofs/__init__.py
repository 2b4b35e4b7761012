"""Compares the code of two functions. A differing bit counts as a change unless a proof explains it.

To add a proof, write a module with a function that takes a `CodeDifference`, and add that function to `PROOFS`.
"""

from sassdiff.differ.instruction_mix import compare_instruction_mix
from sassdiff.differ.proofs import addresses, asserts, register_renaming, reordering, scheduling_bits, subroutine_order
from sassdiff.differ.proofs.unexplained_bits import CodeDifference
from sassdiff.model import finding_kinds
from sassdiff.normalizer.listing import Listing

PROOFS = (
    subroutine_order.prove_subroutine_order,
    scheduling_bits.prove_scheduling_bits,
    addresses.prove_data_moved,
    asserts.prove_assert_messages,
    register_renaming.prove_register_renaming,
    reordering.prove_reordering,
)
"""The proofs in execution order. Each sees only what the earlier ones left unexplained.

`subroutine_order` pairs the instructions, and `reordering` handles code whose instructions cannot be paired.
"""


def compare_code(base: Listing, head: Listing) -> CodeDifference:
    difference = CodeDifference(base, head)
    for proof in PROOFS:
        proof(difference)
    if difference.is_explained:
        return difference
    if base.form_counts != head.form_counts:
        difference.clear_pairing()
        difference.findings = compare_instruction_mix(base.form_counts, head.form_counts)
    else:
        # The findings of the proofs are discarded, because they do not hold for code whose dataflow differs.
        difference.findings = [
            finding_kinds.OPERANDS.make_finding("", "operands changed", "different immediates, offsets or dataflow")
        ]
    return difference
