"""Selects the units that a change does not affect, but whose code the comparison requires."""

from sassdiff.binaries.elf import RELOCATABLE, SECTION_SYMBOL, Elf
from sassdiff.builder.job_runner import JobRunner
from sassdiff.builder.plan import PlannedUnit
from sassdiff.model.mangling import extract_identifiers
from sassdiff.model.result import Report
from sassdiff.model.units import Build, BuiltUnit
from sassdiff.normalizer.stable_names import is_anonymous_symbol, normalize_symbol
from sassdiff.runtime.cache import Cache


def select_device_link_units(
    builder: JobRunner, built_units: list[BuiltUnit], unbuilt_units: list[PlannedUnit], cache: Cache
) -> list[PlannedUnit]:
    """Return the relocatable `unbuilt_units` of each architecture on which the symbols of `built_units` changed.

    If one object defines or references different symbols, the device link may resolve those of any object differently.
    """
    candidates = [unit for unit in unbuilt_units if builder.is_relocatable(unit)]
    if not candidates:
        return []
    archs = {unit.arch for unit in built_units if is_relocatable(unit, cache) and has_symbol_changes(unit, cache)}
    return [unit for unit in candidates if unit.arch in archs]


def collect_unmatched_kernel_names(report: Report) -> dict[str, list[list[str]]]:
    """Return the identifiers in the name of each failing kernel of `report`, by architecture.

    The result is empty unless every failing kernel is added, removed or matched heuristically. Another unit may
    define a duplicate of such a kernel.
    """
    failing_kernels = [(unit, kernel) for unit, kernel in report.kernels() if not kernel.passed]
    if report.exit_code != 1 or any(
        kernel.base and kernel.head and not kernel.guessed for _, kernel in failing_kernels
    ):
        return {}
    names_by_arch: dict[str, list[list[str]]] = {}
    for unit, kernel in failing_kernels:
        for side in filter(None, (kernel.base, kernel.head)):
            user_identifiers = [
                identifier
                for identifier in extract_identifiers(normalize_symbol(side.symbol)[0])
                if not identifier.startswith("_")
            ]
            names_by_arch.setdefault(unit.arch, []).append(user_identifiers)
    return names_by_arch


def select_defining_units(names_by_arch: dict[str, list[list[str]]], units: list[PlannedUnit]) -> list[PlannedUnit]:
    """Return the `units` whose head may define one of the kernels in `names_by_arch`."""
    return [
        unit
        for unit in units
        if unit.arch in names_by_arch and unit.jobs[-1] and unit.jobs[-1].may_define_kernel(names_by_arch[unit.arch])
    ]


def is_relocatable(unit: BuiltUnit, cache: Cache) -> bool:
    images = (image for build in (unit.base, unit.head) if build for image in build.images[:1])
    return any(Elf(memoryview(cache.get_blob(image.digest))).type == RELOCATABLE for image in images)


def has_symbol_changes(unit: BuiltUnit, cache: Cache) -> bool:
    base, head = unit.base or Build(), unit.head or Build()
    return base.links != head.links or (
        base.images != head.images and _collect_symbols(base, cache) != _collect_symbols(head, cache)
    )


def _collect_symbols(build: Build, cache: Cache) -> set[tuple[str, int, bool]]:
    """Return the stable name and the binding of each named symbol in `build`, and whether it is defined."""
    return {
        (normalize_symbol(symbol.name)[0], symbol.binding, bool(symbol.section_index))
        for image in build.images
        for symbol in Elf(memoryview(cache.get_blob(image.digest))).read_symbols()
        if symbol.type != SECTION_SYMBOL and not is_anonymous_symbol(symbol.name)
    }
