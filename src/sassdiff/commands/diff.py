"""Compares two revisions, and shows the full code of selected kernels."""

from pathlib import Path

from msgspec.structs import replace

from sassdiff.commands.redaction import redact_command_output
from sassdiff.model.options import Options
from sassdiff.model.result import Report
from sassdiff.model.units import BuiltUnit
from sassdiff.pipeline.diff_range import diff_range
from sassdiff.runtime.cache import Cache
from sassdiff.runtime.session import Progress, open_session
from sassdiff.vcs.git import find_repository
from sassdiff.vcs.revisions import resolve_range


@redact_command_output
def diff(revisions: str | None = None, options: Options | None = None, progress: Progress | None = None) -> Report:
    """Compare `revisions`, which is `A..B`, `A...B`, or `A` (by default HEAD) to compare with the working tree."""
    with open_session(options or Options(), progress) as session:
        repository = find_repository(session.cwd)
        return diff_range(session, repository, resolve_range(repository, revisions))[0]


@redact_command_output
def show(
    what: str | tuple[Path | str, Path | str] | None,
    options: Options,
    ptx: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Return a report in which each kernel has a single hunk with all of its SASS, or all of its PTX if `ptx` is set.

    `what` is a revision range, as for `diff`, or a pair of files, as for `compare`.
    """
    from sassdiff.commands.compare import compare_files
    from sassdiff.differ.hunks.ptx_diff import add_ptx_diffs

    def postprocess_report(report: Report, built_units: list[BuiltUnit], cache: Cache) -> Report:
        return replace(report, units=tuple(add_ptx_diffs(list(report.units), built_units, cache))) if ptx else report

    lines = "none" if ptx or options.lines == "none" else "all"
    options = replace(options, all=True, lines=lines, whole_diffs=options.whole_diffs and not ptx)
    if isinstance(what, tuple):
        return compare_files(*what, options, progress, postprocess_report)
    with open_session(options, progress) as session:
        repository = find_repository(session.cwd)
        return postprocess_report(
            *diff_range(session, repository, resolve_range(repository, what), single_hunk=True), session.cache
        )
