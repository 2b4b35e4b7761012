"""Runs git queries. Nothing in this module writes to the user's repository."""

import os
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from sassdiff.model.errors import SassdiffError
from sassdiff.runtime.processes import decode_output, run_command

# Git hooks export these variables. They would redirect any git command, sassdiff's or a build's, to the user's
# repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_QUARANTINE_PATH",
)
_GIT_ENV = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
_GIT_CONFIG = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")


def get_child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def run_git(
    directory: Path, *arguments: str, env: dict[str, str] | None = None, stdin: bytes = b"", check: bool = True
) -> CompletedProcess[bytes]:
    config_arguments = [argument for setting in _GIT_CONFIG for argument in ("-c", setting)]
    environment = get_child_environment() | _GIT_ENV | (env or {})
    command = ["git", *config_arguments, *arguments]
    return run_command(
        command, cwd=directory, env=environment, stdin=stdin, check=check, description=f"git {arguments[0]}"
    )


def split_nul_output(process: CompletedProcess[bytes]) -> list[str]:
    """Return the NUL-terminated entries in the output of `process`, a git command with `-z`."""
    return os.fsdecode(process.stdout).split("\0")[:-1]


@dataclass(frozen=True)
class Repository:
    git_dir: Path
    common_dir: Path
    object_format: str
    root: Path  # The working tree, or the git directory if there is none.

    @property
    def is_bare(self) -> bool:
        return self.root == self.git_dir

    @property
    def main_worktree_root(self) -> Path:
        """The root of the main working tree, which differs from `root` in a linked worktree."""
        return self.common_dir.parent if self.common_dir.name == ".git" else self.root

    @property
    def is_shallow(self) -> bool:
        return (self.common_dir / "shallow").exists()

    def run_git(self, *arguments: str, check: bool = True) -> CompletedProcess[bytes]:
        env = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.root)}
        return run_git(self.root, *arguments, env=env, check=check)

    def query_git(self, *arguments: str) -> str:
        """Return the stripped output of git with `arguments`, or an empty string if it fails."""
        result = self.run_git(*arguments, check=False)
        return "" if result.returncode else decode_output(result.stdout).strip()

    def resolve_commit(self, revision: str) -> str | None:
        verify_arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        if ":" in revision:  # The `^{commit}` suffix would become part of a search such as `:/text`.
            revision = self.query_git(*verify_arguments, revision)
        commit = self.query_git(*verify_arguments, revision + "^{commit}")
        return commit if commit.isalnum() else None

    def select_tracked_paths(self, paths: list[str]) -> list[str]:
        return sorted(set(paths) & set(split_nul_output(self.run_git("ls-files", "-z", "--recurse-submodules"))))


def find_repository(directory: Path) -> Repository:
    repository = detect_repository(directory)
    if "GIT_DIR" in os.environ:
        # A hook's GIT_DIR names the enclosing repository, but makes git treat `directory` as its root.
        env_repository = detect_repository(
            directory, {name: os.environ[name] for name in ("GIT_DIR", "GIT_WORK_TREE") if name in os.environ}
        )
        if env_repository and not (repository and repository.git_dir == env_repository.git_dir):
            repository = env_repository
    if not repository:
        reason = decode_output(run_git(directory, "rev-parse", "--git-dir", check=False).stderr).strip()
        raise SassdiffError(
            f"{directory} is not in a git repository that can be read ({reason}). "
            "Run sassdiff in one, or use `sassdiff compare OLD NEW` on built files."
        )
    return repository


def detect_repository(directory: Path, env: dict[str, str] | None = None) -> Repository | None:
    """Return the repository that git finds from `directory` with the additional variables `env`, or None."""
    options = ("--absolute-git-dir", "--git-common-dir", "--show-object-format", "--show-toplevel")
    # In a bare repository, git prints a line for every option except the last.
    lines = os.fsdecode(run_git(directory, "rev-parse", *options, env=env, check=False).stdout).split("\n")[:-1]
    if len(lines) < 3:
        return None
    root = Path(lines[3] if len(lines) > 3 else lines[0])
    return Repository(Path(lines[0]).resolve(), (directory / lines[1]).resolve(), lines[2], root.resolve())
