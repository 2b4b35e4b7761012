"""Adds source locations to a kernel's findings, loops and listing, and parameter names to its operands."""

from collections.abc import Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from sassdiff.differ.hunks.source_attribution import SourceFiles
from sassdiff.inspector.parameters import ConstantBankLayout, make_operand_symbolizer, parse_parameter_names
from sassdiff.model.inspection import InspectedKernel
from sassdiff.normalizer.source_lines import SourceLine


class KernelAnalysis(Struct, frozen=True):
    """The part of an inspection result that is derived from the machine code alone."""

    kernel: InspectedKernel
    layout: ConstantBankLayout


def add_source_info(
    analysis: KernelAnalysis,
    inline_stacks: Sequence[tuple[SourceLine, ...]],
    sources: SourceFiles,
    parameter_names: Sequence[str],
) -> InspectedKernel:
    """Return the kernel of `analysis` with source locations and parameter names.

    `inline_stacks` has the source location of each instruction and those of its callers, if they are known.
    `parameter_names` has the names that a JIT reported; if it is empty, they are parsed from `sources`.
    """
    kernel, layout = analysis.kernel, analysis.layout
    select_location = cache(sources.format_most_relevant_location)

    def get_source_location(index: int | None) -> str:
        return select_location(inline_stacks[index]) if index is not None and index < len(inline_stacks) else ""

    if kernel.listing and not parameter_names and (first_stack := next(filter(None, inline_stacks), None)):
        path, line_number = first_stack[-1]
        parameter_names = parse_parameter_names(
            kernel.name, sources.get_file_lines(path), line_number, len(layout.parameters)
        )
    symbolize_operands = make_operand_symbolizer(layout, parameter_names)
    return replace(
        kernel,
        findings=tuple(replace(finding, source=get_source_location(finding.position)) for finding in kernel.findings),
        loops=tuple(replace(loop, source=get_source_location(loop.measures.position)) for loop in kernel.loops),
        listing=tuple(
            replace(line, text=symbolize_operands(line.text), source=get_source_location(index))
            for index, line in enumerate(kernel.listing)
        ),
    )
