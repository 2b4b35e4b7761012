"""Compares the kernels of one architecture: matches them, compares bytes, and analyses the ones that differ."""

from functools import partial

from msgspec import Struct

from sassdiff.model.config import LaunchRule
from sassdiff.model.result import Kernel
from sassdiff.model.units import Build
from sassdiff.runtime.cache import Cache, ToolFile
from sassdiff.runtime.scheduler import Scheduler


class ArchRequest(Struct, frozen=True):
    """All inputs of the comparison of one architecture. `base` and `head` are keyed by target."""

    base: dict[str, Build]
    head: dict[str, Build]
    patterns: tuple[str, ...]
    launches: tuple[LaunchRule, ...]
    block_size: int | None
    measure_all: bool
    max_diff_rows: int | None  # The total for all kernels that differ. With None, no diff is truncated.
    pack_full_diffs: bool
    disassemblers: list[ToolFile]
    demangler: tuple[str, ...] | None


class ArchResult(Struct, frozen=True):
    kernels: dict[str, list[Kernel]]  # The kernels by target. A moved kernel is listed under its head target.
    tools: list[str]


def compare_arch(cache: Cache, scheduler: Scheduler, timeout: float, arch: str, request: ArchRequest) -> ArchResult:
    return cache.get_or_compute(
        partial(_compute_arch_result, cache, scheduler, timeout), request, ArchResult, description=f"comparing {arch}"
    )


def _compute_arch_result(cache: Cache, scheduler: Scheduler, timeout: float, request: ArchRequest) -> ArchResult:
    # These imports are deferred so that a run with a cache hit never loads numpy.
    from sassdiff.analysis.launch_config import LaunchResolver
    from sassdiff.differ.kernel_results import KernelResultBuilder, compute_row_limit, group_by_target
    from sassdiff.differ.matching.correspondence import Correspondence, collect_entities, iter_batches
    from sassdiff.differ.matching.kernels import KernelPair
    from sassdiff.normalizer.device_code import DeviceCodeReader
    from sassdiff.normalizer.disassembler import Disassembler

    reader = DeviceCodeReader(cache)
    correspondence = Correspondence(
        reader.read_builds(request.base, "base"), reader.read_builds(request.head, "head"), request.patterns
    )
    differing_pairs = dict.fromkeys(pair for pair in correspondence.pairs if not correspondence.is_identical(pair))

    disassembler = Disassembler(request.disassemblers, cache, scheduler, timeout)
    writer = KernelResultBuilder(
        LaunchResolver(request.launches, request.block_size, correspondence.demangle),
        compute_row_limit(request.max_diff_rows, len(differing_pairs)),
        cache,
        request.pack_full_diffs,
    )
    kernels: dict[KernelPair, Kernel] = {}
    compared = []
    for batch in iter_batches(correspondence.pairs if request.measure_all else list(differing_pairs)):
        listings = disassembler.build_listings(collect_entities(batch))
        comparison = correspondence.compare_pairs([pair for pair in batch if pair in differing_pairs], listings)
        kernels |= {pair: writer.build_result(pair, comparison.findings.get(pair, []), listings) for pair in batch}
        compared += comparison.compared_pairs
    kernels = {pair: kernels.get(pair) or writer.build_result(pair, [], {}) for pair in correspondence.pairs}

    variables = correspondence.match_unreached_variables(compared)
    for pair, findings in correspondence.find_changed_variables(
        variables, disassembler.build_listings(collect_entities(variables))
    ).items():
        kernels[pair] = writer.build_result(pair, findings, {})
    return ArchResult(group_by_target(kernels), sorted(disassembler.used_versions))
