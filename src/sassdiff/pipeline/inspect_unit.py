"""Inspects the kernels of one built unit: reads, disassembles and analyses them, and adds source locations."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from sassdiff.differ.hunks.source_attribution import SourceFiles
from sassdiff.inspector.source_locations import KernelAnalysis, add_source_info
from sassdiff.model.config import LaunchRule
from sassdiff.model.inspection import InspectedKernel
from sassdiff.model.names import match_kernel_patterns
from sassdiff.model.units import Build, Image
from sassdiff.normalizer.demangle import build_demangler
from sassdiff.normalizer.device_code import DeviceCodeReader, TargetEntity
from sassdiff.normalizer.source_lines import LineTables, make_line_table_key
from sassdiff.pipeline.line_info import LineInfoRequest, get_source_lines
from sassdiff.runtime.cache import ToolFile
from sassdiff.runtime.session import Session


class UnitRequest(Struct, frozen=True):
    target: str
    images: tuple[Image, ...]
    patterns: tuple[str, ...]
    launches: tuple[LaunchRule, ...]
    block_size: int | None
    include_listings: bool
    include_stalls: bool
    disassemblers: list[ToolFile]
    demangler: tuple[str, ...] | None


def inspect_unit(session: Session, request: UnitRequest, sources: SourceFiles) -> list[InspectedKernel]:
    code = DeviceCodeReader(session.cache).read_builds({request.target: Build(request.images)}, "revision")
    demangle = build_demangler(code.get_symbol_names())
    functions = [
        target_entity
        for target_entity in code.get_root_entities()
        if target_entity.entity.is_code
        and (
            not request.patterns
            or match_kernel_patterns(request.patterns, target_entity.entity.symbol, demangle(target_entity.entity.name))
        )
    ]
    if not functions:
        return []
    symbols = sorted({function.entity.symbol for function in functions})
    line_info_request = LineInfoRequest(request.images, request.images, symbols, request.disassemblers)

    def get_analyses() -> list[KernelAnalysis]:
        compute = partial(_analyze_functions, session, functions, demangle)
        return session.cache.get_or_compute(
            compute, request, list[KernelAnalysis], description=f"inspecting {request.target}"
        )

    def get_lines() -> LineTables:
        return get_source_lines(session, line_info_request) if session.options.lines != "none" else {}

    # Each of the two functions starts nvdisasm, which takes half a second.
    if request.include_listings:
        analyses, lines = session.scheduler.run_pair_concurrently(get_analyses, get_lines)
    else:
        analyses = get_analyses()
        lines = get_lines() if any(analysis.kernel.findings or analysis.kernel.loops for analysis in analyses) else {}
    parameters = {name: image.parameters for image in request.images for name in image.names.values()}
    kernels = [
        add_source_info(
            analysis,
            lines.get(make_line_table_key(analysis.kernel.measures.symbol, analysis.kernel.name), []),
            sources,
            parameters.get(analysis.kernel.name, ()),
        )
        for analysis in analyses
    ]
    return sorted(kernels, key=lambda kernel: kernel.name)


def _analyze_functions(
    session: Session, functions: list[TargetEntity], demangle: Callable[[str], str], request: UnitRequest
) -> list[KernelAnalysis]:
    from sassdiff.analysis.launch_config import LaunchResolver
    from sassdiff.inspector.kernel_results import inspect_kernel
    from sassdiff.normalizer.disassembler import Disassembler

    disassembler = Disassembler(request.disassemblers, session.cache, session.scheduler, session.options.timeout)
    listings = disassembler.build_listings(function.entity for function in functions)
    launches = LaunchResolver(request.launches, request.block_size, demangle)
    return [
        inspect_kernel(
            function, listings.pop(function.entity, None), launches, request.include_listings, request.include_stalls
        )
        for function in functions
    ]
