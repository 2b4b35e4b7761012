"""Analyses one changed function to find its causes, loops and impact."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.launch_config import LaunchConfig, LaunchResolver, unify_block_sizes
from sassdiff.analysis.machine_model import MachineModel, get_machine_model
from sassdiff.impact.causes import find_causes
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff
from sassdiff.impact.classification import classify_impact, classify_unsupported
from sassdiff.impact.static_causes import add_static_causes
from sassdiff.impact.trip_count_normalization import normalize_trip_counts
from sassdiff.model import finding_kinds
from sassdiff.model.arch import get_arch_number
from sassdiff.model.gpus import GPUS
from sassdiff.model.result import Estimate, Finding, Impact, Kernel, Loop
from sassdiff.normalizer import attributes
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.function_properties import get_literal_pool
from sassdiff.normalizer.listing import Demangler, Listing
from sassdiff.runtime.cache import Cache

_MIN_CACHED_INSTRUCTIONS = 100  # A shorter function takes about as long to analyse as to cache.
_MIN_TIME_FRACTION = 0.02
_SIDE_EFFECT_CODES = (finding_kinds.BARRIERS.code, finding_kinds.OCCUPANCY.code, finding_kinds.MEMORY_TRAFFIC.code)
_UNMODELLED_REASONS = {
    finding_kinds.CACHE_POLICY.code: "cache policies are not covered by the cost model",
    finding_kinds.MERCURY.code: "the Mercury form is not covered by the cost model",
    finding_kinds.CALLEE.code: "a function that it calls changed",
    finding_kinds.RELINKED.code: "it is linked to different code",
    finding_kinds.OTHER_ATTRIBUTE.code: "a changed attribute is not covered by the cost model",
    finding_kinds.DECLARATION.code: "a symbol that it uses is declared differently",
    **dict.fromkeys(
        (finding_kinds.CONTENTS.code, finding_kinds.REPLACED.code),
        "data that it reads changed, which may affect its loops",
    ),
}


class _FunctionInputs(Struct, frozen=True):
    """The properties of a function that its analysis depends on. They are often equal on related architectures."""

    kind: str
    code: bytes
    literals: bytes
    attributes: list[tuple[str, bool, tuple[int, ...]]]
    callees: list[tuple[int, str]]
    diagnostics: tuple[str, ...]
    launch: LaunchConfig
    generation: tuple[MachineModel, tuple[int, ...] | None, int]
    toolkit: str
    relocatable: bool


class _AnalysisRequest(Struct, frozen=True):
    base: _FunctionInputs
    head: _FunctionInputs
    unmodelled_reason: str | None
    include_costs: bool


class _AnalysisResult(Struct, frozen=True):
    causes: list[Finding]
    loops: tuple[Loop, ...]
    impact: Impact
    estimate: Estimate
    lacks_dynamic_shared: tuple[bool, bool]
    costs: "InstructionCosts"


type InstructionCosts = tuple[list[int], list[int]]
"""The cost of each instruction of the base and of the head. A list is empty if it is unknown or was not requested."""


def analyze_change(
    kernel: Kernel,
    base: Listing | None,
    head: Listing | None,
    launches: LaunchResolver,
    cache: Cache,
    include_costs: bool,
) -> tuple[Kernel, InstructionCosts]:
    """Return `kernel` with its causes, loops and impact, and the instruction costs if `include_costs` is set.

    The status and reasons of `kernel` are unchanged, because estimates are only used for ranking and hints.
    """
    if not base or not head or not kernel.base or not kernel.head:
        impact, estimate = classify_unsupported(
            "it is data" if kernel.kind == "data" else "no available disassembler supports it"
        )
        return replace(kernel, impact=impact, estimate=estimate), ([], [])
    base_launch, head_launch = unify_block_sizes(
        launches.resolve_launch(base.function), launches.resolve_launch(head.function)
    )
    unmodelled_reason = next(
        (_UNMODELLED_REASONS[finding.code] for finding in kernel.findings if finding.code in _UNMODELLED_REASONS), None
    )
    request = _AnalysisRequest(
        _collect_function_inputs(base, base_launch, launches.demangle),
        _collect_function_inputs(head, head_launch, launches.demangle),
        unmodelled_reason,
        include_costs,
    )
    compute = partial(_compute_analysis, base, head, launches.demangle)
    is_short = len(head.instructions) < _MIN_CACHED_INSTRUCTIONS
    analysis = (
        compute(request)
        if is_short
        else cache.get_or_compute(compute, request, _AnalysisResult, description=f"analysing {kernel.name}")
    )
    if kernel.guessed:
        analysis = replace(
            analysis, impact="unclear", estimate=replace(analysis.estimate, doubt="it was matched heuristically")
        )
    kernel = replace(
        kernel,
        base=replace(kernel.base, lacks_dynamic_shared=analysis.lacks_dynamic_shared[0]),
        head=replace(kernel.head, lacks_dynamic_shared=analysis.lacks_dynamic_shared[1]),
        impact=analysis.impact,
        estimate=analysis.estimate,
        findings=tuple(sorted([*analysis.causes, *kernel.findings], key=lambda finding: finding.rank)),
        loops=analysis.loops,
    )
    return kernel, analysis.costs


def _collect_function_inputs(listing: Listing, launch: LaunchConfig, demangle: Demangler) -> _FunctionInputs:
    function, module = listing.function, listing.function.module
    arch = get_arch_number(module.arch)
    return _FunctionInputs(
        function.kind,
        function.content,
        get_literal_pool(function),
        sorted((attribute.title, attribute.is_format, value) for attribute, value in function.attributes.items()),
        [
            (index, demangle(listing.get_callee_name(index)))
            for index in listing.flow.transfer_indices
            if listing.is_call(index)
        ],
        function.diagnostics,
        launch,
        (get_machine_model(arch), (gpu := GPUS.get(arch)) and gpu.limits, arch // 10),
        module.toolkit_version,
        module.is_relocatable,
    )


def _compute_analysis(base: Listing, head: Listing, demangle: Demangler, request: _AnalysisRequest) -> _AnalysisResult:
    base_launch, head_launch = request.base.launch, request.head.launch
    base_profile = ExecutionProfile(base, base_launch, demangle)
    can_share_trace = (
        base_launch == head_launch
        and base.instructions == head.instructions
        and _have_same_parameters_and_literals(base.function, head.function)
    )
    diff = normalize_trip_counts(
        ProfileDiff(
            base_profile, ExecutionProfile(head, head_launch, demangle, base_profile if can_share_trace else None)
        )
    )
    causes = find_causes(diff)
    impact, estimate = classify_impact(diff, causes, request.unmodelled_reason)
    findings = [_rank_finding(cause, diff, cause is causes[0] and impact in ("slower", "faster")) for cause in causes]
    findings = add_static_causes(findings, base, head)
    if impact == "negligible" and any(finding.code == finding_kinds.ASYNC_WAIT.code for finding in findings):
        impact, estimate = "unclear", replace(estimate, doubt="asynchronous waits are not covered by the cost model")
    return _AnalysisResult(
        findings,
        tuple(pair.build_result() for pair in diff.loop_pairs),
        impact,
        estimate,
        (diff.base.lacks_dynamic_shared, diff.head.lacks_dynamic_shared),
        _compute_instruction_costs(diff.base, diff.head) if request.include_costs else ([], []),
    )


def _compute_instruction_costs(base: ExecutionProfile, head: ExecutionProfile) -> InstructionCosts:
    total_cycles = max(base.total_cycles, head.total_cycles)
    return base.compute_relative_costs(total_cycles), head.compute_relative_costs(total_cycles)


def _rank_finding(cause: Cause, diff: ProfileDiff, is_decisive: bool) -> Finding:
    """Return the finding of `cause`, demoted if it is loop work or a cheap side effect, unless `is_decisive` is set.

    Many changes alter these incidentally, so they are informative only if they have a significant cost.
    """
    finding = cause.finding
    is_cheap_side_effect = finding.code in _SIDE_EFFECT_CODES and cause.cycles < _MIN_TIME_FRACTION * diff.max_cycles
    if is_decisive or not (is_cheap_side_effect or finding.code == finding_kinds.LOOP_WORK.code):
        return finding
    return replace(finding, rank=max(finding.rank, int(finding_kinds.Rank.MINOR_CAUSE)))


def _have_same_parameters_and_literals(base: Entity, head: Entity) -> bool:
    same_parameters = base.attributes.get(attributes.PARAMETERS) == head.attributes.get(attributes.PARAMETERS)
    return same_parameters and get_literal_pool(base) == get_literal_pool(head)
