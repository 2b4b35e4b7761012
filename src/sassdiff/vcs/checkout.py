"""Writes a commit or a working tree, with its submodules, into a directory that sassdiff owns.

The directory is a repository that uses the user's objects as git alternates. `git archive` would omit export-ignore
files, `git worktree` would write to the user's repository, and builds often call `git describe`.
"""

import hashlib
import os
import re
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sassdiff.model.errors import BuildError, SassdiffError
from sassdiff.runtime.cache import Cache, compute_key, get_ctime_ns, get_stat_signature
from sassdiff.runtime.files import copy_file, remove_path
from sassdiff.vcs.checkout_filters import iter_filtered_files
from sassdiff.vcs.git import Repository, detect_repository, run_git, split_nul_output

_SUBMODULE_MODE, _SYMLINK_MODE = "160000", "120000"
_CHECKOUT_CONFIG = {
    "core.autocrlf": "false",
    "core.symlinks": "true",
    "core.sparseCheckout": "false",
    "core.ignoreStat": "false",
    "core.trustctime": "true",
    "submodule.recurse": "false",
}
_RACY_NANOSECONDS = 50_000_000


@dataclass
class Manifest:
    """The files of a checkout, by path relative to the root of the outermost repository."""

    files: dict[str, str] = field(default_factory=dict)  # The git object ID of each file's contents.
    committed_paths: set[str] = field(default_factory=set)
    symlinks: list[str] = field(default_factory=list)
    missing_submodules: dict[str, str] = field(default_factory=dict)


def write_commit(repository: Repository, commit: str, directory: Path, manifest: Manifest, prefix: str = "") -> None:
    for path, submodule_commit in _write_committed_files(repository, commit, directory, manifest, prefix).items():
        _write_submodule(repository, path, submodule_commit, directory, manifest, prefix)


class _GitIndex(NamedTuple):
    """The paths that are tracked, or untracked and not ignored."""

    paths: set[str]
    sparse_entries: dict[str, tuple[str, str]]  # The mode and object ID of each path outside the sparse checkout.
    submodules: dict[str, str]  # The commit of each submodule, or "" for a repository that is not registered yet.


def _read_git_index(repository: Repository) -> _GitIndex:
    index = _GitIndex(set(), {}, {})
    for entry in split_nul_output(repository.run_git("ls-files", "-z", "-t", "--stage")):
        metadata, _, path = entry.partition("\t")
        tag, mode, object_id, _ = metadata.split()
        if mode == _SUBMODULE_MODE:
            index.submodules[path] = object_id
        else:
            index.paths.add(path)
            if tag == "S":
                index.sparse_entries[path] = mode, object_id
    for path in split_nul_output(repository.run_git("ls-files", "-z", "--others", "--exclude-standard")):
        if path.endswith("/"):
            index.submodules[path[:-1]] = ""
        else:
            index.paths.add(path)
    return index


def _apply_uncommitted_edits(
    repository: Repository, index: _GitIndex, directory: Path, manifest: Manifest, disk_cache: Cache
) -> None:
    object_ids = _compute_object_ids(repository, index.paths, disk_cache)
    for path in manifest.files.keys() - object_ids.keys() - index.sparse_entries.keys():
        remove_path(directory / path)
        del manifest.files[path]
    for path, object_id in object_ids.items():
        if manifest.files.get(path) != object_id:
            copy_file(repository.root / path, directory / path)
            if (directory / path).is_symlink():
                manifest.symlinks.append(path)
    for path, (mode, object_id) in index.sparse_entries.items():
        # A change can be staged although its file is outside the sparse checkout.
        if path not in object_ids and manifest.files.get(path) != object_id:
            _write_blob(repository, object_id, mode, directory / path)
            manifest.files[path] = object_id
    manifest.files |= object_ids


def write_working_tree(
    repository: Repository, commit: str, directory: Path, manifest: Manifest, disk_cache: Cache, prefix: str = ""
) -> None:
    """Write `commit` and the uncommitted edits of `repository` into `directory`, and record the files in `manifest`.

    This compares file contents, because `git status` misses assume-unchanged files and edits that restore the mtime.
    """
    local_manifest = Manifest()
    committed_submodules = _write_committed_files(repository, commit, directory, local_manifest, "")
    index = _read_git_index(repository)
    for path in committed_submodules.keys() - index.submodules.keys():
        remove_path(directory / path)
    _apply_uncommitted_edits(repository, index, directory, local_manifest, disk_cache)
    manifest.files |= {prefix + path: object_id for path, object_id in local_manifest.files.items()}
    manifest.committed_paths |= {prefix + path for path in local_manifest.committed_paths}
    manifest.symlinks += [prefix + path for path in local_manifest.symlinks]
    for path, staged_commit in index.submodules.items():
        submodule = _find_populated_submodule(repository.root / path)
        if submodule and (submodule_commit := submodule.resolve_commit("HEAD")):
            write_working_tree(submodule, submodule_commit, directory / path, manifest, disk_cache, f"{prefix}{path}/")
        elif staged_commit:
            _write_submodule(repository, path, staged_commit, directory, manifest, prefix)


def _write_blob(repository: Repository, object_id: str, mode: str, destination: Path) -> None:
    data = repository.run_git("cat-file", "blob", object_id).stdout
    remove_path(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if mode == _SYMLINK_MODE:
        destination.symlink_to(os.fsdecode(data))
    else:
        destination.write_bytes(data)
        destination.chmod(int(mode, 8) & 0o777)


def _write_committed_files(
    repository: Repository, commit: str, directory: Path, manifest: Manifest, prefix: str
) -> dict[str, str]:
    """Write the files of `commit` into `directory`. Return the commit of each submodule, which the caller writes."""
    try:
        entries = _check_out_commit(repository, commit, directory)
    except (BuildError, OSError):
        remove_path(directory)  # A run that was killed may have left it locked or partially written.
        try:
            entries = _check_out_commit(repository, commit, directory)
        except BuildError as error:
            raise SassdiffError(
                f"Cannot check out {commit[:10]} of {repository.root}. {error}\n"
                "Check for free disk space; in a partial clone, check that its remote can be reached."
            ) from error
    submodules, file_paths = {}, []
    for entry in entries:
        metadata, _, path = entry.partition("\t")
        mode, _, object_id = metadata.split()
        if mode == _SUBMODULE_MODE:
            submodules[path] = object_id
            continue
        file_paths.append(path)
        manifest.files[prefix + path] = object_id
        manifest.committed_paths.add(prefix + path)
        if mode == _SYMLINK_MODE:
            manifest.symlinks.append(prefix + path)
    if (repository.common_dir / "lfs/objects").is_dir():
        for path in file_paths:
            _resolve_lfs_pointer(repository, directory / path)
    for path, data in iter_filtered_files(repository, commit, directory, file_paths):
        (directory / path).write_bytes(data)
        manifest.files[prefix + path] = _compute_object_id(repository, data)
    return submodules


def _check_out_commit(repository: Repository, commit: str, directory: Path) -> list[str]:
    """Check out `commit` in `directory`, and return the entries that `git ls-tree` lists for it."""
    git_dir = directory / ".git"
    settings = _CHECKOUT_CONFIG | _read_promisor_config(repository)
    env = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(directory)}
    inherited_count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for index, (key, value) in enumerate(settings.items(), inherited_count):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    env["GIT_CONFIG_COUNT"] = str(inherited_count + len(settings))
    if directory.is_symlink() or not (git_dir / "HEAD").exists():
        remove_path(directory)
        directory.mkdir(parents=True)
        init_env = {"GIT_DEFAULT_REF_FORMAT": "files"}
        run_git(
            directory, "init", "--quiet", "--template=", f"--object-format={repository.object_format}", env=init_env
        )
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(repository.common_dir / "objects") + b"\n")
    (git_dir / "packed-refs").write_bytes(repository.run_git("show-ref", "--tags", check=False).stdout)
    remove_path(git_dir / "shallow")
    if repository.is_shallow:
        copy_file(repository.common_dir / "shallow", git_dir / "shallow")
    result = run_git(directory, "checkout", "--quiet", "--force", "--detach", commit, "--", env=env)
    if b"error:" in result.stderr:  # Some versions of git exit with status 0 although they could not write a file.
        raise BuildError(result.stderr.decode(errors="replace"))
    run_git(directory, "clean", "-ffdxq", env=env)
    return split_nul_output(run_git(directory, "ls-tree", "-r", "-z", commit, env=env))


def _read_promisor_config(repository: Repository) -> dict[str, str]:
    """Return the git settings with which the checkout can fetch the objects that a partial clone lacks.

    The objects are fetched into the checkout, so the user's `repository` is not modified.
    """
    if not any((repository.common_dir / "objects/pack").glob("*.promisor")):
        return {}
    pattern = r"^(remote\..*\.(url|promisor|partialclonefilter)|(http|credential|url)\..*|core\.sshcommand)$"
    entries = split_nul_output(
        repository.run_git("config", "--local", "--includes", "-z", "--get-regexp", pattern, check=False)
    )
    return {key: value for key, _, value in (entry.partition("\n") for entry in entries)}


def _resolve_lfs_pointer(repository: Repository, path: Path) -> None:
    if path.is_symlink() or path.stat().st_size > 200:
        return
    if pointer := re.match(rb"version https://git-lfs\S+\noid sha256:((\w\w)(\w\w)\w{60})\n", path.read_bytes()):
        object_id, first_byte, second_byte = (group.decode() for group in pointer.groups())
        if (object_path := repository.common_dir / "lfs/objects" / first_byte / second_byte / object_id).exists():
            copy_file(object_path, path)


def _find_populated_submodule(directory: Path) -> Repository | None:
    return detect_repository(directory) if (directory / ".git").exists() else None


def _write_submodule(
    repository: Repository, path: str, commit: str, directory: Path, manifest: Manifest, prefix: str
) -> None:
    entries = split_nul_output(
        run_git(directory, "config", "-z", "--file=.gitmodules", "--get-regexp", r"\.path$", check=False)
    )
    names = [
        key[len("submodule.") : -len(".path")]
        for key, _, declared_path in (entry.partition("\n") for entry in entries)
        if declared_path == path
    ]
    # The submodules of a linked worktree are rarely initialized, so those of the main worktree are searched too.
    git_dirs = [git_dir / "modules" / name for git_dir in (repository.git_dir, repository.common_dir) for name in names]
    candidates = [
        _find_populated_submodule(repository.root / path),
        _find_populated_submodule(repository.common_dir.parent / path),
    ]
    candidates += [
        Repository(git_dir, git_dir, repository.object_format, git_dir) for git_dir in git_dirs if git_dir.is_dir()
    ]
    for candidate in candidates:
        if candidate and candidate.resolve_commit(commit):
            write_commit(candidate, commit, directory / path, manifest, f"{prefix}{path}/")
            return
    remove_path(directory / path)
    (directory / path).mkdir(parents=True)
    manifest.missing_submodules[prefix + path] = commit


def _compute_object_ids(repository: Repository, paths: set[str], disk_cache: Cache) -> dict[str, str]:
    """Return the git object ID of each of `paths` that exists. Only files whose stat signature changed are read."""
    key = compute_key("working tree", str(repository.root))
    cached_ids = disk_cache.get_record(key, dict[str, str]) or {}
    cacheable_ids, object_ids = {}, {}
    racy_threshold_ns = time.time_ns() - _RACY_NANOSECONDS
    traverses_symlink = cache(lambda directory: os.path.realpath(directory) != directory)
    for path in paths:
        file = os.path.join(repository.root, path)
        if traverses_symlink(os.path.dirname(file)):
            continue  # Git treats such a file as deleted. Copying it would write through the symbolic link.
        signature = get_stat_signature(file)
        if os.path.islink(file):
            object_ids[path] = _compute_object_id(repository, os.fsencode(os.readlink(file)))
        elif signature and os.path.isfile(file):
            object_ids[path] = cached_ids.get(signature) or _compute_object_id(repository, Path(file).read_bytes())
            # A file that was just written could be written again within the same clock tick.
            if get_ctime_ns(signature) < racy_threshold_ns:
                cacheable_ids[signature] = object_ids[path]
    if cacheable_ids != cached_ids:
        disk_cache.put_record(key, cacheable_ids)
    return object_ids


def _compute_object_id(repository: Repository, data: bytes) -> str:
    hasher = hashlib.new(repository.object_format, b"blob %d\0" % len(data))
    hasher.update(data)
    return hasher.hexdigest()
