"""Computes a verdict from built units: compares each architecture with `compare_arch`, and then applies the gate.

Every command that compares calls `compare_units`. `diff_range.py` has the preceding steps: plan, skip and build.
"""

from collections import Counter, defaultdict

from msgspec.structs import replace

from sassdiff import __version__
from sassdiff.differ.matching.jit_specializations import assign_specialization_names
from sassdiff.differ.unit_results import build_unit_result
from sassdiff.gate.policy import apply_gate
from sassdiff.model.arch import get_unit_sort_key, is_ptx_arch
from sassdiff.model.errors import SassdiffError
from sassdiff.model.result import Kernel, Policy, Report
from sassdiff.model.units import Build, BuiltUnit
from sassdiff.normalizer.demangle import find_demangler_command
from sassdiff.pipeline.compare_arch import ArchRequest, compare_arch
from sassdiff.pipeline.parallel_comparison import precompute_comparisons
from sassdiff.runtime.cache import ToolFile
from sassdiff.runtime.session import Session

MAX_REPORT_DIFF_ROWS = 200_000  # The total over all instruction diffs in one report.


def compare_units(
    session: Session,
    report: Report,
    built_units: list[BuiltUnit],
    disassemblers: list[ToolFile],
    single_hunk: bool = False,
) -> Report:
    """Return `report` with the results of `built_units` and a verdict. A unit with only one side is measured alone."""
    built_units = list(map(assign_specialization_names, built_units))
    units_by_arch = _group_by_arch(built_units)
    requests = _build_arch_requests(
        units_by_arch, report.policy, disassemblers, single_hunk, session.options.whole_diffs
    )
    session.progress.begin("Comparing", len(requests))
    kernels: dict[tuple[str, str], list[Kernel]] = {}
    tools: set[str] = set()
    precompute_comparisons(session, requests)
    for arch, request in requests.items():
        result = compare_arch(session.cache, session.scheduler, session.options.timeout, arch, request)
        kernels |= {(unit.target, unit.arch): result.kernels.get(unit.target, []) for unit in units_by_arch[arch]}
        tools.update(result.tools)
        session.progress.advance(arch)
    units = [
        *report.units,
        *(build_unit_result(unit, kernels.get((unit.target, unit.arch), [])) for unit in built_units),
    ]
    units.sort(key=lambda unit: get_unit_sort_key(unit.target, unit.arch))
    report = replace(report, units=tuple(units), tools=report.tools or (*sorted(tools), f"sassdiff {__version__}"))
    return apply_gate(report, is_shard=bool(session.options.shard))


def _group_by_arch(built_units: list[BuiltUnit]) -> dict[str, list[BuiltUnit]]:
    """Return the groups of `built_units` that are compared together, keyed by the architecture of the first unit.

    A kernel can move between the variants of an architecture, such as sm_120a and sm_120, so these form one group,
    unless a target is built for several of them.
    """
    comparable_units = [unit for unit in built_units if not unit.unaffected and not unit.failed]
    unit_counts = Counter((unit.target, unit.arch.rstrip("af")) for unit in comparable_units)
    ambiguous_archs = {arch for (_, arch), count in unit_counts.items() if count > 1}
    groups = defaultdict(list)
    for unit in comparable_units:
        unsuffixed_arch = unit.arch.rstrip("af")
        groups[unit.arch if unsuffixed_arch in ambiguous_archs or is_ptx_arch(unit.arch) else unsuffixed_arch].append(
            unit
        )
    return {units[0].arch: units for units in groups.values()}


def _build_arch_requests(
    units_by_arch: dict[str, list[BuiltUnit]],
    policy: Policy,
    disassemblers: list[ToolFile],
    single_hunk: bool,
    pack_full_diffs: bool,
) -> dict[str, ArchRequest]:
    demangler = resolve_demangler_command(policy)
    return {
        arch: ArchRequest(
            base=_strip_build_metadata({unit.target: unit.base for unit in units}),
            head=_strip_build_metadata({unit.target: unit.head for unit in units}),
            patterns=policy.kernels,
            launches=policy.launches,
            block_size=policy.block_size,
            measure_all=policy.measure_all,
            max_diff_rows=None if single_hunk else MAX_REPORT_DIFF_ROWS // len(units_by_arch),
            pack_full_diffs=pack_full_diffs,
            disassemblers=disassemblers,
            demangler=demangler,
        )
        for arch, units in units_by_arch.items()
    }


def _strip_build_metadata(builds: dict[str, Build | None]) -> dict[str, Build]:
    return {target: Build(build.images, links=build.links) for target, build in builds.items() if build}


def resolve_demangler_command(policy: Policy) -> tuple[str, ...] | None:
    """Return the demangler command, or None. Raise an error if it is missing and `policy` has kernel patterns."""
    demangler = find_demangler_command()
    if not demangler and (policy.kernels or policy.ignore or policy.budgets or policy.launches):
        raise SassdiffError("Kernel patterns need a demangler, and c++filt is missing. Install binutils.")
    return tuple(demangler) if demangler else None
