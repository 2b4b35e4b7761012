"""Computes all metrics of one kernel."""

from collections import Counter
from typing import Any

from sassdiff.analysis.launch_config import LaunchConfig, LaunchResolver
from sassdiff.analysis.memory_profile import build_memory_profile, count_predicated_loads
from sassdiff.analysis.metrics import METRICS, CodeSummary, compute_kernel_occupancy
from sassdiff.model.result import Measures
from sassdiff.normalizer.device_code import TargetEntity
from sassdiff.normalizer.entities import KERNEL, Entity
from sassdiff.normalizer.listing import Listing


def measure_kernel(target_entity: TargetEntity, listing: Listing | None, launch_resolver: LaunchResolver) -> Measures:
    """Return the metrics of `target_entity`. If `listing` is None, those that need disassembly are omitted."""
    entity = target_entity.entity
    values = _measure_entity(entity, launch_resolver.resolve_launch(entity)) if entity.is_code else {}
    if listing:
        values |= _measure_code(listing)
    return Measures(
        symbol=entity.symbol, name=launch_resolver.demangle(entity.name), target=target_entity.target, **values
    )


def _measure_entity(function: Entity, launch: LaunchConfig) -> dict[str, Any]:
    values: dict[str, Any] = {
        metric.name: metric.measure_entity(function, launch) for metric in METRICS if metric.measure_entity
    }
    if function.kind == KERNEL:
        occupancy = compute_kernel_occupancy(function, launch)
        values |= {
            "block_size": launch.thread_count,
            "block_size_from": launch.source,
            "occupancy_limiter": occupancy and occupancy.limiter,
        }
    return values


def _measure_code(listing: Listing) -> dict[str, Any]:
    opcode_counts: Counter[str] = Counter()
    for form, count in listing.form_counts.items():
        opcode_counts[form.opcode] += count
    code = CodeSummary(listing, opcode_counts, build_memory_profile(listing.form_counts))
    return {
        "memory": code.memory_profile,
        "opcodes": dict(sorted(opcode_counts.items())),
        "predicated_loads_by_space": count_predicated_loads(code.memory_profile),
        **{metric.name: metric.measure_code(code) for metric in METRICS if metric.measure_code},
    }
