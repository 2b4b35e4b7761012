"""Stores the cubins of one revision as a baseline, and lists the units that would be built."""

from pathlib import Path
from typing import NamedTuple

from sassdiff.binaries.snapshot import Snapshot, write_snapshot
from sassdiff.builder.job_runner import build_revision
from sassdiff.builder.plan import PlannedUnit, plan_units
from sassdiff.builder.sides import open_sides
from sassdiff.commands.redaction import redact_command_output, redact_value
from sassdiff.model.arch import ANY_ARCH
from sassdiff.model.errors import SassdiffError
from sassdiff.model.options import Options
from sassdiff.model.units import Builds
from sassdiff.runtime.cache import Cache
from sassdiff.runtime.session import Progress, open_session
from sassdiff.vcs.git import find_repository
from sassdiff.vcs.revisions import resolve_single_revision


class Target(NamedTuple):
    name: str
    arch: str
    command: str


@redact_command_output
def snapshot(
    revision: str | None, output: Path | str, options: Options | None = None, progress: Progress | None = None
) -> list[Target]:
    """Build `revision`, by default the working tree, and write it to `output`, a file that `compare` reads."""
    with open_session(options or Options(), progress) as session:
        repository = find_repository(session.cwd)
        resolved_revision = resolve_single_revision(repository, revision)
        with open_sides(session, repository, {"head": resolved_revision}) as (side,):
            units = plan_units([side])
            builds = build_revision(side, units)
            _validate_builds(builds, session.cache)
            commit = None if resolved_revision.is_working_tree else resolved_revision.commit
            redacted_snapshot = Snapshot(
                redact_value(resolved_revision.name),
                commit,
                {key: redact_value(build) for key, build in builds.items()},
            )
            write_snapshot(session.cwd / output, redacted_snapshot, session.cache)
            return _convert_to_targets(units)


def _validate_builds(builds: Builds, cache: Cache) -> None:
    """Raise an error if one of `builds` failed, or if none of them has a kernel."""
    from sassdiff.normalizer.device_code import DeviceCodeReader

    for (target, arch), build in builds.items():
        if build.error:
            raise SassdiffError(f"No snapshot was written, because {target} failed on {arch}. {build.error}")
    reader = DeviceCodeReader(cache)
    if not any(
        reader.read_builds({target: build}, "revision").get_root_entities() for (target, _), build in builds.items()
    ):
        raise SassdiffError(
            "No kernels were found, so no snapshot was written. Name a file that has some with --target."
        )


@redact_command_output
def targets(
    revision: str | None = None, options: Options | None = None, progress: Progress | None = None
) -> list[Target]:
    """Return the units of `revision`, by default the working tree. Projects are configured, but nothing is compiled."""
    with open_session(options or Options(), progress) as session:
        repository = find_repository(session.cwd)
        with open_sides(session, repository, {"head": resolve_single_revision(repository, revision)}) as (side,):
            units = plan_units([side], run_batches=False)
            for unit in units:
                if unit.arch == ANY_ARCH:
                    raise SassdiffError(f"{unit.target}: {unit.present_jobs[0].build_unit().error}")
            return _convert_to_targets(units)


def _convert_to_targets(units: list[PlannedUnit]) -> list[Target]:
    return [Target(unit.target, unit.arch, job.format_command()) for unit in units for job in unit.present_jobs]
