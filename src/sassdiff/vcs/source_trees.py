"""Manages each side's source tree, which stays in the cache so that checking out a nearby commit is fast."""

import fcntl
import itertools
import os
import re
import shutil
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from sassdiff.binaries import elf
from sassdiff.model.errors import SassdiffError
from sassdiff.model.paths import VIRTUAL_ROOT, VIRTUAL_WORKSPACE, strip_virtual_root
from sassdiff.model.patterns import match_path
from sassdiff.runtime.cache import compute_digest, compute_file_digest, compute_key
from sassdiff.runtime.files import copy_file
from sassdiff.runtime.session import Session
from sassdiff.vcs import checkout
from sassdiff.vcs.directory_digest import MAX_TRACKED_NAME_COUNT, RealPathResolver, compute_directory_digest
from sassdiff.vcs.git import Repository, run_git
from sassdiff.vcs.revisions import Revision

MAX_TREE_IDLE_SECONDS = 7 * 24 * 3600


class SourceTree:
    """A checkout of one revision. `workspace_directory` contains the sources, in `root`, and what CMake generates."""

    def __init__(self, workspace_directory: Path, repository: Repository, revision: Revision, session: Session) -> None:
        self.workspace_directory = workspace_directory
        self.root = workspace_directory / "src"
        self.repository = repository
        self._session = session
        self._is_working_tree = revision.is_working_tree
        manifest = checkout.Manifest()
        if revision.is_working_tree:
            checkout.write_working_tree(repository, revision.commit, self.root, manifest, session.cache)
        else:
            checkout.write_commit(repository, revision.commit, self.root, manifest)
        self.files = manifest.files
        self.committed_paths = manifest.committed_paths
        self.missing_submodules = manifest.missing_submodules
        self.symlinks = manifest.symlinks
        self.injected_files: dict[str, Path] = {}
        self._digests: dict[str, str | None] = {}
        for symlink in manifest.symlinks:
            self._retarget_symlink(symlink)

    def inject_file(self, source: Path, path: str) -> None:
        """Copy `source`, a probe or a carried file, to `path` in this tree."""
        destination = self.root / path
        # If the parent resolves outside the tree, a symbolic link already points to `source` itself.
        if destination.parent.resolve().is_relative_to(self.root):
            copy_file(source.resolve(), destination)
        self.files[path] = compute_file_digest(source)
        self.injected_files[path] = source

    def restore_file(self, path: str) -> None:
        """Restore the contents of `path` after a build changed it. A `path` that is not in `files` is ignored."""
        if path not in self.files:
            return
        destination, user_file = self.root / path, self.repository.root / path
        if path in self.injected_files:
            copy_file(self.injected_files[path].resolve(), destination)
        elif self._is_working_tree and os.path.lexists(user_file):
            copy_file(user_file, destination)
        else:
            destination.parent.mkdir(parents=True, exist_ok=True)
            run_git(destination.parent, "checkout", "--quiet", "HEAD", "--", f":(literal){destination.name}")

    def inject_carried_files(self, patterns: tuple[str, ...]) -> None:
        """Copy the untracked files of the user's checkout that match the `carry` globs `patterns` into this tree."""
        checkout_root = self.repository.root
        for pattern in patterns:
            if os.path.isabs(pattern) or ".." in pattern.split("/") or not pattern.strip("./"):
                raise SassdiffError(f"carry = '{pattern}' is not inside the repository. Write a relative path.")
            matches = [file for match in checkout_root.glob(pattern) for file in (match, *match.rglob("*"))]
            if not matches:
                raise SassdiffError(f"carry = '{pattern}' matches nothing in {checkout_root}. Create it first.")
            paths = [str(file.relative_to(checkout_root)) for file in matches if file.is_file()]
            # A tracked file must come from its commit. Injecting it would put the same version on both sides.
            for path in set(paths) - set(self.repository.select_tracked_paths(paths)) - self.committed_paths:
                if ".git" not in path.split("/"):
                    self.inject_file(checkout_root / path, path)

    def find_matching_files(self, pattern: str) -> list[str]:
        literal_suffix = re.split(r"[*?\]/]", pattern)[-1] if "." in pattern.rpartition("/")[2] else ""
        return sorted(path for path in self.files if literal_suffix in path and match_path(pattern, path))

    def remap_paths(self, text: str) -> str:
        """Return `text` with each path into the user's checkout replaced by the corresponding path into this tree."""
        checkout_root = str(self.repository.root)

        def remap_match(match: re.Match[str]) -> str:
            path = Path(match[0])
            is_in_virtual_environment = any(
                (ancestor / "pyvenv.cfg").exists() or (ancestor / "conda-meta").exists()
                for ancestor in (path, *path.parents)
                if ancestor != self.repository.root and ancestor.is_relative_to(checkout_root)
            )
            return (
                match[0]
                if is_in_virtual_environment or path.is_relative_to(self.workspace_directory)
                else f"{self.root}{match[1] or ''}"
            )

        return re.sub(re.escape(checkout_root) + r"(?:(/[^:;,\"']*)|(?![\w.+-]))", remap_match, text)

    def resolve_user_path(self, path: str) -> str:
        """Return the path that this side must read for the user's `path`, which is relative to the checkout's root."""
        absolute_path = os.path.normpath(self.repository.root / os.path.expanduser(path))
        if not Path(absolute_path).is_relative_to(self.repository.root):
            absolute_path = os.path.realpath(absolute_path)  # A symbolic link may point into the checkout.
        return self.remap_paths(absolute_path)

    def virtualize_paths(self, text: str) -> str:
        return text.replace(str(self.workspace_directory), VIRTUAL_WORKSPACE)

    def devirtualize_paths(self, text: str) -> str:
        return text.replace(VIRTUAL_WORKSPACE, str(self.workspace_directory))

    def format_for_display(self, text: str) -> str:
        """Return `text` with each path into this tree made relative to the root of the repository."""
        return strip_virtual_root(self.virtualize_paths(text))

    def memoize[T](self, key: Hashable, paths: Iterable[str], compute: Callable[[], T]) -> T:
        """Call `Session.memoize` for a result that depends on `paths`.

        If one of `paths` is in this tree, the result is not shared with other trees, because the same directory
        contains another commit at the next step of `sassdiff log`.
        """
        is_in_tree = any(path.startswith(str(self.workspace_directory)) for path in paths)
        return self._session.memoize((self if is_in_tree else None, key), compute)

    def resolve_real_paths(self, paths: Iterable[str]) -> list[str]:
        """Return the real paths of `paths` in this tree. They are memoized, because many jobs read the same files."""
        return self._session.map_memoized(self._session.memoize((RealPathResolver, self), RealPathResolver), paths)

    def is_same_file(self, compiler_path: str, directory: Path, path: str) -> bool:
        """Return whether `compiler_path`, which a compiler wrote when it ran in `directory`, is the file `path`."""
        candidate = os.path.join(directory, self.devirtualize_paths(compiler_path))
        return len(set(self.resolve_real_paths([candidate, str(self.root / path)]))) == 1

    def virtualize_binary_paths(self, binary: bytes) -> bytes:
        """Replace this tree's path in the compiled code `binary`. Its length is preserved, and equal on both sides."""
        real_path = os.fsencode(self.workspace_directory)
        virtual_path = VIRTUAL_WORKSPACE.encode().rjust(len(real_path), b"/")
        if not binary.startswith(elf.MAGIC):
            binary = binary.replace(_format_ptx_byte_list(real_path), _format_ptx_byte_list(virtual_path))
        return binary.replace(real_path, virtual_path)

    def get_file_digest(self, virtual_path: str) -> str | None:
        """Return the digest of the current contents of `virtual_path`, or None if it cannot be read.

        Paths in the contents are virtualized first, because a generated file may contain this tree's path.
        """
        if virtual_path not in self._digests:
            try:
                data = Path(self.devirtualize_paths(virtual_path)).read_bytes()
                self._digests[virtual_path] = compute_digest(
                    data.replace(os.fsencode(self.workspace_directory), VIRTUAL_WORKSPACE.encode())
                )
            except OSError:
                self._digests[virtual_path] = None
        return self._digests[virtual_path]

    def invalidate_digests(self) -> None:
        """Discard the memoized file digests. Call this after a build's commands, which may have overwritten files."""
        self._digests.clear()

    @cached_property
    def directory_digest(self) -> str | None:
        """A digest of which files exist, because a new file can shadow a header. Read it only after planning."""
        return compute_directory_digest(self.workspace_directory, len(self.files) + MAX_TRACKED_NAME_COUNT)

    @cached_property
    def duplicates(self) -> dict[str, list[str]]:
        """A map from each file that has duplicates to all files with the same contents, including itself."""
        paths_by_object_id: dict[str, list[str]] = {}
        for path, object_id in self.files.items():
            paths_by_object_id.setdefault(object_id, []).append(path)
        return {path: paths for paths in paths_by_object_id.values() if len(paths) > 1 for path in paths}

    def _retarget_symlink(self, symlink: str) -> None:
        """If `symlink` is absolute or leaves the repository, make it resolve as it does in the user's checkout."""
        path = self.root / symlink
        if path.is_symlink():
            target = os.path.join(os.path.dirname(symlink), os.readlink(path))
            if os.path.normpath(target).startswith(("/", "../")):
                path.unlink()
                path.symlink_to(self.resolve_user_path(target))


def _format_ptx_byte_list(text: bytes) -> bytes:
    return ", ".join(map(str, text)).encode()


def find_changed_files(base: SourceTree, head: SourceTree) -> list[str]:
    """Return the files whose contents differ between `base` and `head`.

    Object IDs only select the candidates, because line-ending conversion can give equal files different IDs.
    """

    def is_changed(path: str) -> bool:
        if any((tree.root / path).is_symlink() for tree in (base, head)):
            return True
        base_digest, head_digest = (tree.get_file_digest(f"{VIRTUAL_ROOT}/{path}") for tree in (base, head))
        return base_digest is None or base_digest != head_digest

    candidates = {path for path, _ in base.files.items() ^ head.files.items()}
    return sorted(filter(is_changed, candidates))


@contextmanager
def open_trees(session: Session, repository: Repository, revisions: list[Revision]) -> Iterator[list[SourceTree]]:
    """Yield a source tree for each of `revisions`, locked against other runs until the context ends."""
    directory = session.cache.root / "trees" / compute_key(str(repository.common_dir))[:12]
    directory.mkdir(parents=True, exist_ok=True)
    remove_idle_trees(directory.parent, MAX_TREE_IDLE_SECONDS)
    states = [f"{revision.commit} {revision.is_working_tree}" for revision in revisions]
    with ExitStack() as exit_stack:
        free_locks = (
            lock for index in itertools.count() if (lock := _try_acquire_lock(directory / f"{index:03}.lock"))
        )
        locks = [exit_stack.enter_context(next(free_locks)) for _ in revisions]
        # Reusing the tree that already contains a revision preserves its CMake configuration.
        if sum(lock.read() == state for lock, state in zip(locks, states[::-1], strict=True)) and len(set(states)) > 1:
            locks.reverse()
        for lock, state in zip(locks, states, strict=True):
            lock.truncate(0)
            lock.write(state)
            lock.flush()
        workspaces = [Path(lock.name).with_suffix("") for lock in locks]
        yield session.scheduler.map(
            lambda index: SourceTree(workspaces[index], repository, revisions[index], session), range(len(workspaces))
        )


def remove_idle_trees(directory: Path, idle_seconds: float) -> None:
    for path in directory.glob("*/*.lock"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= idle_seconds and (lock := _try_acquire_lock(path)):
                with lock:
                    shutil.rmtree(path.with_suffix(""))


def _try_acquire_lock(path: Path) -> IO[str] | None:
    lock = path.open("a+", errors="replace")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    lock.seek(0)
    return lock
