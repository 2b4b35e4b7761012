"""Resolves a revision range to its base and head."""

from dataclasses import dataclass

from sassdiff.model.errors import SassdiffError, format_suggestion
from sassdiff.vcs.git import Repository


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str
    is_working_tree: bool = False  # If true, the user's uncommitted and untracked files are applied to `commit`.

    def read_subject(self, repository: Repository) -> str:
        if self.is_working_tree:
            return ""
        return repository.query_git("log", "-1", "--no-show-signature", "--format=%s", self.commit, "--")


@dataclass(frozen=True)
class RevisionRange:
    base: Revision
    head: Revision
    notes: tuple[str, ...] = ()


def resolve_range(repository: Repository, raw_range: str | None) -> RevisionRange:
    if raw_range and raw_range.endswith("^!"):
        raw_range = f"{raw_range[:-2]}^..{raw_range[:-2]}"
    if raw_range and raw_range.startswith(("../", "./")):
        raise SassdiffError(f"'{raw_range}' is a path. For sources use --target; for built files, `sassdiff compare`.")
    if not raw_range or ".." not in raw_range:
        return RevisionRange(resolve_revision(repository, raw_range or "HEAD"), resolve_working_tree(repository))
    return _resolve_commit_range(repository, raw_range)


def resolve_single_revision(repository: Repository, name: str | None) -> Revision:
    """Return the revision `name`, which must not be a range, or the working tree if `name` is empty."""
    if name and ".." in name:
        raise SassdiffError(f"'{name}' is a range. Name one revision.")
    return resolve_revision(repository, name) if name else resolve_working_tree(repository)


def _resolve_commit_range(repository: Repository, raw_range: str) -> RevisionRange:
    uses_merge_base = "..." in raw_range
    base_name, _, head_name = raw_range.partition("..." if uses_merge_base else "..")
    base, head = resolve_revision(repository, base_name or "HEAD"), resolve_revision(repository, head_name or "HEAD")
    if uses_merge_base:
        base = _find_merge_base(repository, base, head)
    notes = [] if uses_merge_base else _describe_base_only_commits(repository, base, head)
    if (
        not repository.is_bare
        and head.commit == repository.resolve_commit("HEAD")
        and _has_uncommitted_edits(repository)
    ):
        notes.append(f"Uncommitted edits were left out. To include them, run: sassdiff {base_name or 'HEAD'}")
    return RevisionRange(base, head, tuple(notes))


def _describe_base_only_commits(repository: Repository, base: Revision, head: Revision) -> list[str]:
    count = repository.query_git("rev-list", "--count", f"{head.commit}..{base.commit}", "--")
    if count in ("", "0"):
        return []
    return [
        f"{base.name} has {count} {'commit' if count == '1' else 'commits'} that {head.name} lacks, which this "
        f"comparison undoes. To see only what {head.name} changes, use three dots: {base.name}...{head.name}"
    ]


def resolve_revision(repository: Repository, name: str) -> Revision:
    if commit := repository.resolve_commit(name):
        return Revision(name, commit)
    references = repository.query_git("for-each-ref", "--format=%(refname:short)").split()
    if not references and not repository.resolve_commit("HEAD"):
        raise SassdiffError("This repository has no commits yet. Commit the version to compare against.")
    if repository.is_shallow:
        hint = "This clone is shallow, so it may not have been fetched. Run: git fetch --unshallow"
    elif name.endswith((".cu", ".py")):
        hint = f"To choose a file, use --target {name}"
    elif repository.resolve_commit(descendant := name.split("~")[0].split("^")[0]):
        hint = f"The history of {descendant} is not that long. See `git log --oneline`."
    else:
        hint = format_suggestion(name, ["HEAD", *references]) + " `sassdiff --help` lists the commands."
    raise SassdiffError(f"Unknown revision '{name}'. {hint}")


def resolve_working_tree(repository: Repository) -> Revision:
    if repository.is_bare:
        raise SassdiffError("This repository has no working tree. Name two revisions, as in A..B.")
    return Revision("working tree", resolve_revision(repository, "HEAD").commit, is_working_tree=True)


def list_range_commits(repository: Repository, raw_range: str, first_parent: bool) -> tuple[Revision, list[Revision]]:
    """Return the base of `raw_range`, and the commits that its head adds, oldest first."""
    if ".." not in raw_range:
        raise SassdiffError(f"`log` needs two revisions. Try: sassdiff log {raw_range}..HEAD")
    revisions = resolve_range(repository, raw_range)
    order = "--first-parent" if first_parent else "--topo-order"
    commits = repository.query_git(
        "rev-list", "--reverse", order, f"{revisions.base.commit}..{revisions.head.commit}", "--"
    )
    if not commits:
        raise SassdiffError(
            f"{revisions.head.name} has no commits that {revisions.base.name} lacks. Check their order."
        )
    return revisions.base, [Revision(commit[:10], commit) for commit in commits.split()]


def _find_merge_base(repository: Repository, base: Revision, head: Revision) -> Revision:
    if commit := repository.query_git("merge-base", base.commit, head.commit):
        return base if commit == base.commit else Revision(f"merge base with {base.name}", commit)
    hint = (
        "This clone is shallow. Run: git fetch --unshallow"
        if repository.is_shallow
        else f"To compare their tips, use two dots: {base.name}..{head.name}"
    )
    raise SassdiffError(f"{base.name} and {head.name} have no common ancestor. {hint}")


def _has_uncommitted_edits(repository: Repository) -> bool:
    return bool(repository.query_git("status", "--porcelain", "--untracked-files=no", "--no-renames"))
