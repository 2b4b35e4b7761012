"""Compares two revisions: checks them out, plans the units, builds the required ones, and compares them."""

from functools import partial

from msgspec.structs import replace

from sassdiff.builder.hermeticity import find_unread_sources
from sassdiff.builder.kinds import runs_default_makefile
from sassdiff.builder.plan import PlannedUnit, get_toolkits, plan_excluded_units, plan_units
from sassdiff.builder.sides import Side, open_sides
from sassdiff.coverage.edited_lines import RangeCoverage
from sassdiff.differ.hunks.source_attribution import SourceFiles
from sassdiff.gate.policy import finalize_verdict, make_policy
from sassdiff.model.errors import SassdiffError, join_truncated
from sassdiff.model.result import Policy, Report, Unit
from sassdiff.model.units import BuiltUnit
from sassdiff.pipeline import provenance, shards
from sassdiff.pipeline.affected_units import RangeBuilder
from sassdiff.pipeline.compare_units import compare_units
from sassdiff.pipeline.coverage_gaps import add_coverage_gaps
from sassdiff.pipeline.edit_coverage import add_edit_coverage
from sassdiff.pipeline.gate_config import GateConfig, resolve_gate_config
from sassdiff.pipeline.line_info import add_line_info, prebuild_line_info
from sassdiff.runtime.session import Session
from sassdiff.toolkit.discovery import find_disassemblers
from sassdiff.vcs.git import Repository
from sassdiff.vcs.revisions import RevisionRange
from sassdiff.vcs.source_trees import find_changed_files


def diff_range(
    session: Session,
    repository: Repository,
    revision_range: RevisionRange,
    single_hunk: bool = False,
    gate_config: GateConfig | None = None,
) -> tuple[Report, list[BuiltUnit]]:
    """Return the report for `revision_range` and its built units.

    If `revision_range` is one step of a longer range, `gate_config` is that of the longer range.
    """
    with open_sides(session, repository, {"base": revision_range.base, "head": revision_range.head}) as (base, head):
        changed_paths = find_changed_files(base.tree, head.tree)
        if not single_hunk and not changed_paths:
            _reject_identical_sides(base, head)
        gate_config = gate_config or resolve_gate_config(base, head)
        policy = make_policy(gate_config.config, session.options)
        range_coverage = RangeCoverage(base, head, changed_paths)
        additional_archs = range_coverage.find_additional_archs()
        for side in (base, head):
            side.additional_archs.update(additional_archs)
        all_units = plan_units([base, head])
        if not _can_check_waivers(policy, head, all_units):
            policy = replace(policy, check_waivers=False)
        has_fallback_targets = gate_config.covers_default_targets or runs_default_makefile(head)
        if has_fallback_targets and not session.options.run and any(map(_may_be_build_input, changed_paths)):
            all_units += plan_excluded_units(
                [base, head], all_units, include_other_archs=gate_config.covers_default_targets
            )

        disassembler_tools = find_disassemblers([base.toolkit, head.toolkit, *get_toolkits(all_units)])
        empty_report = Report(
            base=provenance.get_revision_source(base),
            head=provenance.get_revision_source(head),
            policy=policy,
            config_changes=provenance.describe_config_changes(base, head),
            command=provenance.format_range_command(base, head),
        )
        compare = partial(
            compare_units, session, empty_report, disassemblers=disassembler_tools, single_hunk=single_hunk
        )
        builder = RangeBuilder(session, changed_paths, all_units, compare)
        builder.build_affected_units()
        prefetch_units = [] if policy.kernels or policy.ignore else builder.get_cached_units()
        with session.scheduler.run_in_background(
            partial(prebuild_line_info, session, prefetch_units, builder.build_with_line_info)
        ):
            report = builder.compare_with_required_units()
            built_units = builder.get_built_units()
            report = replace(
                report,
                units=_add_unit_paths(report.units, builder.units, set(changed_paths)),
                notes=(*revision_range.notes, *gate_config.notes, *_describe_fallback_units(builder.units, head)),
                unread_files=tuple(_collect_unread_files(head, builder.units, changed_paths)),
                shard=shards.build_shard_record(report, all_units, built_units, session),
            )
            if not single_hunk:
                report = add_edit_coverage(report, range_coverage, builder.units, all_units)
            report = finalize_verdict(
                add_coverage_gaps(report, base, head, changed_paths, all_units), bool(report.shard)
            )
            sources = SourceFiles(base.tree.root, head.tree.root)
            return add_line_info(
                session, report, built_units, builder.build_with_line_info, sources, disassembler_tools
            ), built_units


def _add_unit_paths(
    units: tuple[Unit, ...], planned_units: list[PlannedUnit], changed_paths: set[str]
) -> tuple[Unit, ...]:
    paths = {(unit.target, unit.arch): unit.find_representative_path(changed_paths) for unit in planned_units}
    return tuple(replace(unit, path=paths[unit.target, unit.arch]) for unit in units)


def _collect_unread_files(head: Side, units: list[PlannedUnit], changed_paths: list[str]) -> list[str]:
    """Return the source files in `changed_paths` that no job of `units` reads.

    The result is empty if --target or --run excludes targets, because those may read any file. A run that has only
    probes is not considered to exclude targets.
    """
    options = head.session.options
    jobs = [job for unit in units for job in unit.present_jobs]
    has_only_probes = all(job.source in head.tree.injected_files for job in jobs)
    if (options.targets and not has_only_probes) or (options.run and head.config.target):
        return []
    return find_unread_sources(jobs, changed_paths)


def _can_check_waivers(policy: Policy, head: Side, units: list[PlannedUnit]) -> bool:
    """Return False if `units` may skip some kernels, or if `head` may be removing a stale waiver from `policy`."""
    builds_all_kernels = all(job.builds_ignored_kernels for unit in units for job in unit.present_jobs)
    return builds_all_kernels and policy == make_policy(head.config, head.session.options)


def _may_be_build_input(path: str) -> bool:
    return not path.endswith(("sassdiff.toml", "pyproject.toml", ".md", ".yml", ".yaml"))


def _describe_fallback_units(units: list[PlannedUnit], head: Side) -> list[str]:
    targets = sorted({unit.target for unit in units if unit.is_excluded})
    if not targets:
        return []
    targets_text = join_truncated(targets)
    if runs_default_makefile(head):
        return [
            f"`make` does not build these files, so they were compared without the project's flags: {targets_text}."
        ]
    return [
        f"The change adds the configuration, so the targets that it excludes were compared too: {targets_text}. "
        "To compare only the configured targets, name the file with --config."
    ]


def _reject_identical_sides(base: Side, head: Side) -> None:
    has_same_settings = (base.extra_flags, base.toolkit.path_or_version) == (
        head.extra_flags,
        head.toolkit.path_or_version,
    )
    if base.revision.commit == head.revision.commit and has_same_settings:
        raise SassdiffError(
            f"Nothing to compare: {base.revision.name} and {head.revision.name} are the same commit, with the same "
            "files, flags and tools. Name an earlier revision, as in `sassdiff HEAD~1`, or use --head-flags."
        )
