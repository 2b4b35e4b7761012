"""Splits the units of a run into shards, and merges their reports so that no verdict depends on the split."""

import re

from msgspec.structs import replace

from sassdiff import __version__
from sassdiff.binaries.snapshot import remove_ptx, restore_cubin
from sassdiff.builder.plan import PlannedUnit
from sassdiff.coverage.summary import merge_edited_lines, summarize_coverage
from sassdiff.model.coverage import Coverage
from sassdiff.model.errors import SassdiffError
from sassdiff.model.result import Report, Shard, Unit
from sassdiff.model.units import BuiltUnit
from sassdiff.pipeline import required_units
from sassdiff.runtime.cache import Cache, compress_zstd, compute_key
from sassdiff.runtime.session import Session


def parse_shard(raw_value: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", raw_value.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SassdiffError(f"--shard is '{raw_value}'. Write I/N with I from 1 to N, such as 1/4.")
    return int(match[1]), int(match[2])


def select_shard_units(units: list[PlannedUnit], raw_shard: str | None) -> list[PlannedUnit]:
    index, count = parse_shard(raw_shard or "1/1")
    return units[index - 1 :: count]


def build_shard_record(
    report: Report, all_units: list[PlannedUnit], built_units: list[BuiltUnit], session: Session
) -> Shard | None:
    if not session.options.shard:
        return None
    open_units = tuple(map(_remove_unit_ptx, _select_open_units(report, all_units, built_units, session)))
    builds = [build for unit in open_units for build in (unit.base, unit.head) if build]
    digests = sorted({image.digest for build in builds for image in build.images})
    cubins = {digest: compress_zstd(session.cache.get_blob(digest), 9) for digest in digests}
    return Shard(*parse_shard(session.options.shard), _compute_plan_digest(all_units), open_units, cubins)


def _select_open_units(
    report: Report, all_units: list[PlannedUnit], built_units: list[BuiltUnit], session: Session
) -> list[BuiltUnit]:
    """Return the `built_units` whose verdict may depend on another shard, and those that belong to another shard."""
    shard_keys = {(unit.target, unit.arch) for unit in select_shard_units(all_units, session.options.shard)}
    final_keys = shard_keys - {key for unit in report.units for key in _find_open_unit_keys(unit)}
    return [
        unit
        for unit in built_units
        if (unit.target, unit.arch) not in final_keys or _may_affect_other_units(unit, session.cache)
    ]


def _remove_unit_ptx(unit: BuiltUnit) -> BuiltUnit:
    return replace(unit, base=unit.base and remove_ptx(unit.base), head=unit.head and remove_ptx(unit.head))


def _compute_plan_digest(units: list[PlannedUnit]) -> str:
    sides = {job.side.role: job.side for unit in units if not unit.is_excluded for job in unit.present_jobs}
    sources = [
        (side.extra_flags, sorted(item for item in side.tree.files.items() if item[0] in side.tree.committed_paths))
        for _, side in sorted(sides.items())
    ]
    return compute_key(__version__, [(unit.target, unit.arch) for unit in units], sources)


def _may_affect_other_units(unit: BuiltUnit, cache: Cache) -> bool:
    """Return whether `unit` is linked to other units, or a variable may have moved between it and another unit."""
    return required_units.is_relocatable(unit, cache) or required_units.has_symbol_changes(unit, cache)


def _find_open_unit_keys(unit: Unit) -> set[tuple[str, str]]:
    """Return the target and architecture of each kernel of `unit` whose result another shard may change.

    Another shard may have a better match for the kernel, or the new name of one of its callees.
    """
    return {
        (side.target, unit.arch)
        for kernel in unit.kernels
        if not kernel.base or not kernel.head or {"name", "data"} & set(kernel.reasons)
        for side in (kernel.base, kernel.head)
        if side
    }


def merge_shards(reports: list[Report], cache: Cache) -> tuple[Report, list[BuiltUnit]]:
    """Return the merged `reports` without their open units, and those units, which must be compared again together."""
    shards = [report.shard for report in reports if report.shard]
    if len(shards) < len(reports):
        raise SassdiffError("Only results of --shard can be merged. Give `report` one unsharded result at a time.")
    _validate_same_run(reports, shards)
    _validate_shard_indices(shards)
    for shard in shards:
        for digest, compressed_cubin in shard.cubins.items():
            restore_cubin(digest, compressed_cubin, cache)
    open_units = {(unit.target, unit.arch): unit for shard in shards for unit in shard.open_units}
    return _merge_reports(reports, set(open_units)), list(open_units.values())


def _merge_reports(reports: list[Report], excluded_keys: set[tuple[str, str]]) -> Report:
    return replace(
        reports[0],
        shard=None,
        errors=tuple(dict.fromkeys(error for report in reports for error in report.errors)),
        unread_files=tuple(sorted(set.intersection(*(set(report.unread_files) for report in reports)))),
        unlaunched_kernels=tuple(sorted(set.intersection(*(set(report.unlaunched_kernels) for report in reports)))),
        coverage=_merge_coverage(reports),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        source_text={location: text for report in reports for location, text in report.source_text.items()},
        tools=tuple(sorted({tool for report in reports for tool in report.tools})),
        units=tuple(
            unit for report in reports for unit in report.units if (unit.target, unit.arch) not in excluded_keys
        ),
    )


def _merge_coverage(reports: list[Report]) -> Coverage | None:
    if not all(report.coverage for report in reports):
        return None
    return summarize_coverage(merge_edited_lines([report.shard.edited_lines for report in reports if report.shard]))


def _validate_same_run(reports: list[Report], shards: list[Shard]) -> None:
    first_report = reports[0]
    for report, shard in zip(reports, shards, strict=True):
        if (report.base.commit, report.head.commit) != (first_report.base.commit, first_report.head.commit):
            raise SassdiffError(
                f"Shard {shard.index} compares other revisions than shard {shards[0].index}. Run it again."
            )
        if (shard.count, shard.plan, report.policy) != (shards[0].count, shards[0].plan, first_report.policy):
            raise SassdiffError(
                f"Shard {shard.index}/{shard.count} has other files, targets or options than shard "
                f"{shards[0].index}/{shards[0].count}. Run all shards with one command line."
            )


def _validate_shard_indices(shards: list[Shard]) -> None:
    indices = [shard.index for shard in shards]
    if len(set(indices)) < len(indices):
        raise SassdiffError(f"Shard {max(indices, key=indices.count)} is given twice. Name each shard's file once.")
    if missing_index := next((index for index in range(1, shards[0].count + 1) if index not in indices), None):
        raise SassdiffError(f"Shard {missing_index} of {shards[0].count} is missing. Run it, and name its JSON too.")
