"""Logs the contents of the files that a build changes, at each call of nvcc. It needs only the standard library."""

import fcntl
import hashlib
import json
import marshal
import os
from contextlib import suppress

SYMLINK_PREFIX = "symlink to "
MAX_STORED_BYTES = 64 << 20  # A larger file is identified by its metadata, unless it is a compiler's input or output.
type Changes = dict[str, str | None]
"""The new state of each changed path: a digest, a symbolic link's target, metadata, or None if it was deleted."""


class TreeLog:
    """A numbered series of snapshots of `tree_directory`, kept in `log_directory` and shared between processes."""

    def __init__(self, tree_directory: str, log_directory: str) -> None:
        self._tree_directory = tree_directory
        self._log_directory = log_directory

    def take_initial_snapshot(self) -> set[str]:
        """Take snapshot 0, and return the paths that exist."""
        os.mkdir(f"{self._log_directory}/contents")
        signatures = _scan_tree(self._tree_directory)
        with open(f"{self._log_directory}/signatures", "wb") as file:
            marshal.dump((0, signatures), file)
        with open(f"{self._log_directory}/changes.jsonl", "w") as log:
            log.write("{}\n")
        return set(signatures)

    def take_snapshot(self) -> int:
        """Log the changes since the previous snapshot, and return the index of the new snapshot."""
        with open(f"{self._log_directory}/signatures", "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            last_index, previous = marshal.loads(file.read())
            current = _scan_tree(self._tree_directory)
            changed_paths = {path for path, _ in previous.items() ^ current.items()}
            changes = {path: self._read_state(path, current.get(path)) for path in changed_paths}
            with open(f"{self._log_directory}/changes.jsonl", "a") as log:
                log.write(json.dumps(changes) + "\n")
            file.seek(0)
            file.write(marshal.dumps((last_index + 1, current)))
        return int(last_index + 1)

    def read_changes(self) -> list[Changes]:
        """Return the changes at each snapshot."""
        with open(f"{self._log_directory}/changes.jsonl") as log:
            return list(map(json.loads, log))

    def store_file(self, path: str) -> str:
        """Store a copy of the file at `path`, and return its digest."""
        with open(path, "rb") as file:
            contents = file.read()
        digest = hashlib.sha256(contents).hexdigest()
        stored_path = self.get_stored_path(digest)
        if not os.path.exists(stored_path):
            with open(stored_path, "wb") as copy:
                copy.write(contents)
        return digest

    def get_stored_path(self, digest: str) -> str:
        return f"{self._log_directory}/contents/{digest}"

    def find_contents_path(self, path: str, state: str) -> str:
        """Return the path of the stored copy with `state`, or `path` itself if no copy was stored."""
        stored_path = self.get_stored_path(state)
        return stored_path if os.path.isfile(stored_path) else path

    def _read_state(self, path: str, signature: tuple[int, int, int] | None) -> str | None:
        # Another process of the build may delete the file at any moment.
        with suppress(FileNotFoundError):
            if signature and os.path.islink(path):
                return SYMLINK_PREFIX + os.readlink(path)
            if signature:
                is_storable = signature[1] <= MAX_STORED_BYTES and os.access(path, os.R_OK)
                return self.store_file(path) if is_storable else repr(signature)
        return None


def _scan_tree(root: str) -> dict[str, tuple[int, int, int]]:
    """Return the inode, size and ctime of each file and symbolic link, except in .git and site-packages."""
    signatures = {}
    directories = [root]
    for directory in directories:
        # Another process of the build may delete a directory or a file at any moment.
        with suppress(FileNotFoundError, PermissionError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_symlink() or entry.is_file():
                    try:
                        stat = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    signatures[entry.path] = stat.st_ino, stat.st_size, stat.st_ctime_ns
                elif entry.is_dir() and entry.name not in (".git", "site-packages"):
                    directories.append(entry.path)
    return signatures
