"""Applies a repository's checkout filters, which are defined only in the user's git configuration."""

import os
from collections.abc import Iterator
from pathlib import Path

from sassdiff.model.errors import SassdiffError
from sassdiff.runtime.processes import decode_output
from sassdiff.vcs.git import Repository, run_git, split_nul_output

_LFS_FILTER = "lfs"  # This filter would download objects. The user's local LFS objects are copied instead.


def iter_filtered_files(
    repository: Repository, commit: str, directory: Path, paths: list[str]
) -> Iterator[tuple[str, bytes]]:
    """Yield each of `paths` in `directory` that has a filter, with the contents that the user's checkout would have."""
    config_keys = split_nul_output(
        repository.run_git(
            "config", "-z", "--name-only", "--get-regexp", r"^filter\..*\.(smudge|process)$", check=False
        )
    )
    filter_names = {key.removeprefix("filter.").rpartition(".")[0] for key in config_keys} - {_LFS_FILTER}
    if not filter_names:
        return
    # This combines the user's settings and keys with the attributes and scripts of `commit`.
    env = {
        "GIT_DIR": str(repository.git_dir),
        "GIT_WORK_TREE": str(directory),
        "GIT_INDEX_FILE": str(directory / ".git/index"),
    }
    path_list = os.fsencode("".join(f"{path}\0" for path in paths))
    attributes = split_nul_output(run_git(directory, "check-attr", "-z", "--stdin", "filter", env=env, stdin=path_list))
    for path, filter_name in zip(attributes[::3], attributes[2::3], strict=True):
        if filter_name in filter_names and not (directory / path).is_symlink():
            result = run_git(directory, "cat-file", "--filters", f"{commit}:{path}", env=env, check=False)
            if result.returncode or b"error: external filter" in result.stderr:
                raise SassdiffError(
                    f"The checkout filter '{filter_name}' failed on {path}: {decode_output(result.stderr).strip()}\n"
                    "It runs in a fresh copy of the commit, so name an untracked program by its absolute path."
                )
            yield path, result.stdout
