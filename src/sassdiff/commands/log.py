"""Finds the commits of a range that changed the machine code."""

from collections.abc import Callable

from sassdiff.builder.sides import open_sides
from sassdiff.commands.redaction import redact_command_output
from sassdiff.model.errors import SassdiffError
from sassdiff.model.options import Options
from sassdiff.model.result import Log, LogEntry, Report, Source, Verdict
from sassdiff.pipeline.diff_range import diff_range
from sassdiff.pipeline.gate_config import GateConfig, resolve_gate_config
from sassdiff.runtime.session import Progress, Session, open_session
from sassdiff.vcs.git import Repository, find_repository
from sassdiff.vcs.revisions import Revision, RevisionRange, list_range_commits

_VERDICTS_BY_SEVERITY: tuple[Verdict, ...] = ("error", "changed", "equivalent", "identical")


@redact_command_output
def log(revisions: str, options: Options | None = None, first: bool = False, progress: Progress | None = None) -> Log:
    """Compare each commit of `revisions`, which is `A..B`, with its parent.

    With `first`, bisect the range to find the first commit that fails the gate against A.
    """
    with open_session(options or Options(), progress) as session:
        if session.options.shard:
            raise SassdiffError("`log` cannot be sharded. Omit --shard.")
        repository = find_repository(session.cwd)
        start, commits = list_range_commits(repository, revisions, first_parent=first)
        gate_config = _load_range_gate_config(session, repository, start, commits[-1])
        if first:
            return _build_bisection_log(
                revisions, commits, lambda commit: _compare_commit(session, repository, start, commit, gate_config)
            )
        entries = [
            _compare_commit(session, repository, _get_parent_revision(repository, commit), commit, gate_config)
            for commit in commits
        ]
        verdicts = {entry.report.verdict for entry in entries}
        return Log(
            verdict=next(verdict for verdict in _VERDICTS_BY_SEVERITY if verdict in verdicts),
            passed=all(entry.report.passed for entry in entries),
            range=revisions,
            bisected=False,
            first=next((entry.commit.commit for entry in entries if entry.report.exit_code == 1), None),
            commits=tuple(entries),
        )


def _load_range_gate_config(session: Session, repository: Repository, start: Revision, end: Revision) -> GateConfig:
    with open_sides(session, repository, {"base": start, "head": end}) as (base, head):
        return resolve_gate_config(base, head)


def _get_parent_revision(repository: Repository, commit: Revision) -> Revision:
    if parent := repository.resolve_commit(commit.commit + "^"):
        return Revision(parent[:10], parent)
    hint = (
        "This clone is shallow. Run: git fetch --unshallow"
        if repository.is_shallow
        else "Exclude the root commit from the range."
    )
    raise SassdiffError(f"{commit.name} has no parent to compare with. {hint}")


def _compare_commit(
    session: Session, repository: Repository, base: Revision, head: Revision, gate_config: GateConfig
) -> LogEntry:
    source = Source(head.name, head.commit, head.read_subject(repository))
    session.progress.note(f"{head.name} {source.subject}")
    try:
        report = diff_range(session, repository, RevisionRange(base, head), gate_config=gate_config)[0]
    except SassdiffError as error:
        report = Report(base=Source(base.name, base.commit), head=source, errors=(str(error),))
    return LogEntry(source, report)


def _build_bisection_log(
    revisions: str, commits: list[Revision], compare_with_start: Callable[[Revision], LogEntry]
) -> Log:
    good_index, bad_index, entries = _bisect_commits(commits, compare_with_start)
    has_bad_commit = bad_index < len(commits)
    report = entries[bad_index if has_bad_commit else len(commits) - 1].report
    return Log(
        verdict=report.verdict,
        passed=report.passed,
        range=revisions,
        bisected=True,
        first=commits[bad_index].commit if has_bad_commit else None,
        untestable=tuple(commit.commit for commit in commits[good_index + 1 : bad_index]) if has_bad_commit else (),
        commits=tuple(entries[index] for index in sorted(entries)),
    )


def _bisect_commits(
    commits: list[Revision], compare_with_start: Callable[[Revision], LogEntry]
) -> tuple[int, int, dict[int, LogEntry]]:
    """Return the last index in `commits` that passes, the first that fails, and the tested entries by index."""
    entries: dict[int, LogEntry] = {}
    good_index, bad_index = -1, len(commits)
    while candidates := [index for index in range(good_index + 1, bad_index) if index not in entries]:
        # The last commit is tested first, because no search is needed if it passes.
        index = candidates[len(candidates) // 2 if bad_index < len(commits) else -1]
        entries[index] = compare_with_start(commits[index])
        report = entries[index].report
        if report.exit_code == 1:
            bad_index = index
        elif report.exit_code == 0:
            good_index = index
        elif any(unit.failed_sides == ("base",) for unit in report.units):
            break  # If the start of the range does not build, no commit can be compared with it.
    return good_index, bad_index, entries
