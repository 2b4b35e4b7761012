"""Builds the inspection result of one function."""

from typing import Any

from msgspec.structs import replace

from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.hot_loops import HotLoop, find_hot_loops
from sassdiff.analysis.instruction_classes import SPILLS
from sassdiff.analysis.kernel_metrics import measure_kernel
from sassdiff.analysis.launch_config import LaunchResolver
from sassdiff.inspector.listing import build_listing_lines
from sassdiff.inspector.parameters import get_constant_bank_layout
from sassdiff.inspector.rules import run_rules
from sassdiff.inspector.source_locations import KernelAnalysis
from sassdiff.model.inspection import InspectedKernel, InspectedLoop
from sassdiff.normalizer.device_code import TargetEntity
from sassdiff.normalizer.listing import Listing


def inspect_kernel(
    target_entity: TargetEntity,
    listing: Listing | None,
    launch_resolver: LaunchResolver,
    include_listing: bool,
    include_stalls: bool,
) -> KernelAnalysis:
    entity, measures = target_entity.entity, measure_kernel(target_entity, listing, launch_resolver)
    kind: Any = entity.kind
    kernel = InspectedKernel(name=measures.name, kind=kind, measures=measures)
    if not listing or not listing.instructions:
        return KernelAnalysis(
            replace(kernel, obstacle="no available disassembler supports it"), get_constant_bank_layout(entity)
        )
    profile = ExecutionProfile(listing, launch_resolver.resolve_launch(entity), launch_resolver.demangle)
    results, total_cycles = run_rules(profile), profile.total_cycles
    kernel = replace(
        kernel,
        measures=replace(measures, lacks_dynamic_shared=profile.lacks_dynamic_shared),
        spills=len(profile.indices_by_group.get(SPILLS, ())),
        findings=tuple(result.finding for result in results),
        severity=round(results[0].cost_fraction, 3) if results else 0,
        loops=tuple(_inspect_loop(loop, total_cycles) for loop in find_hot_loops(profile)),
        obstacle=profile.unsupported_reason,
        listing=build_listing_lines(
            listing, profile.compute_relative_costs(total_cycles), launch_resolver.demangle, include_stalls
        )
        if include_listing
        else (),
    )
    return KernelAnalysis(kernel, get_constant_bank_layout(entity))


def _inspect_loop(loop: HotLoop, total_cycles: float) -> InspectedLoop:
    return InspectedLoop(
        depth=len(loop.enclosing_loops) + 1,
        iterations=None if loop.has_run_time_bound else round(loop.source_iteration_count / loop.entry_count),
        cost=round(float(loop.inclusive_counts.cycles.sum()) / (total_cycles or 1), 3),
        measures=loop.measure_iteration(loop.source_iteration_count),
    )
