"""Fetches as much of a shallow clone's history as the merge base needs."""

import base64
import os

from sassdiff.model.errors import SassdiffError
from sassdiff.vcs.git import Repository, detect_repository, run_git, split_nul_output

_UNLIMITED_DEPTH = 2**31 - 1
_FETCH_DEPTHS = (32, 256, 2048, _UNLIMITED_DEPTH)


def fetch_merge_base(repository: Repository, base: str, head: str, token: str) -> tuple[str, str]:
    """Return the commits of the merge base and of `head`, after fetching both and their submodules."""
    tips = [repository.resolve_commit(name) or _fetch_revisions(repository, [name], 1, token) for name in (base, head)]
    for depth in _FETCH_DEPTHS:
        if _has_definite_merge_base(repository, tips) or not repository.is_shallow:
            break
        _fetch_revisions(repository, tips, depth, token)
    if not (merge_base := repository.query_git("merge-base", *tips)):
        raise SassdiffError(f"{base} and {head} have no common ancestor. Set the Action's `base` input.")
    for commit in (merge_base, tips[1]):
        _fetch_submodules(repository, commit, token)
    return merge_base, tips[1]


def _has_definite_merge_base(repository: Repository, tips: list[str]) -> bool:
    """Return whether `tips` have a merge base with no shallow boundary after it, which could hide a later one."""
    if not (merge_base := repository.query_git("merge-base", *tips)):
        return False
    shallow_commits = set((repository.common_dir / "shallow").read_text().split()) if repository.is_shallow else set()
    return shallow_commits.isdisjoint(repository.query_git("rev-list", *tips, f"^{merge_base}", "--").split())


def _fetch_revisions(repository: Repository, names: list[str], depth: int, token: str) -> str:
    # The token is passed in the environment, so it is in no command line and no file.
    header = f"http.{os.environ.get('GITHUB_SERVER_URL', 'https://github.com')}/.extraheader"
    env = {}
    if token and not repository.query_git("config", "--get", header):
        credential = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        env = {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": header,
            "GIT_CONFIG_VALUE_0": f"AUTHORIZATION: basic {credential}",
        }
    depth_options = [f"--depth={depth}"] * repository.is_shallow
    run_git(
        repository.root,
        "fetch",
        "--quiet",
        "--no-tags",
        "--no-recurse-submodules",
        *depth_options,
        "--end-of-options",
        "origin",
        *names,
        env=env,
    )
    return repository.resolve_commit("FETCH_HEAD") or names[0]


def _fetch_submodules(repository: Repository, commit: str, token: str) -> None:
    for entry in split_nul_output(repository.run_git("ls-tree", "-r", "-z", commit)):
        details, _, path = entry.partition("\t")
        _, kind, submodule_commit = details.split()
        if (
            kind == "commit"
            and (repository.root / path / ".git").exists()
            and (submodule := detect_repository(repository.root / path))
        ):
            if not submodule.resolve_commit(submodule_commit):
                _fetch_revisions(submodule, [submodule_commit], 1, token)
            _fetch_submodules(submodule, submodule_commit, token)
