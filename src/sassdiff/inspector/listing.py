"""Builds a kernel's listing, annotated with loop depths, live register counts and costs."""

from sassdiff.model.inspection import Line
from sassdiff.model.packed_rows import COST_SCALE
from sassdiff.normalizer import attributes
from sassdiff.normalizer.listing import Demangler, Listing
from sassdiff.sass.encoding import describe_scheduling
from sassdiff.sass.liveness import count_live_registers


def build_listing_lines(
    listing: Listing, costs: list[int], demangle: Demangler, include_stalls: bool
) -> tuple[Line, ...]:
    target_indices = sorted(set(listing.references.code_targets.values()))
    labels = {index: f".L{ordinal}" for ordinal, index in enumerate(target_indices, 1)}
    live_counts = count_live_registers(
        listing.instructions, listing.blocks, listing.function.get_attribute_value(attributes.REGISTERS)
    )

    def build_line(index: int) -> Line:
        text = listing.format_instruction(index, labels.__getitem__, demangle)
        return Line(
            f"{labels[index]}: {text}" if index in labels else text,
            listing.loop_depths[index],
            live_counts[index],
            costs[index] / COST_SCALE if costs else 0,
            describe_scheduling(listing.get_instruction_word(index)) if include_stalls else "",
        )

    return tuple(map(build_line, range(len(listing.instructions))))
