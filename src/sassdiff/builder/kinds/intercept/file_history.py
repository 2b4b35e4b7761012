"""Tracks the contents of each file in the tree during a recorded build."""

import os
import shutil
import time
from collections import defaultdict
from pathlib import Path

from sassdiff.builder.kinds.intercept.compiler_wrapper import PLACEHOLDER_MARKER
from sassdiff.builder.kinds.nvcc.stale_inputs import LaterChanges
from sassdiff.builder.tree_log import SYMLINK_PREFIX, TreeLog

_INITIAL_STATE = "initial"  # The state of a file that the build has not modified.


class FileHistory:
    def __init__(self, tree_log: TreeLog, initial_paths: set[str], output_paths: set[str]) -> None:
        """Take the final snapshot of `tree_log`. `output_paths` are the files that a recorded call wrote."""
        self._tree_log = tree_log
        self._initial_paths = initial_paths
        self._output_paths = output_paths
        tree_log.take_snapshot()
        self._states: defaultdict[str, list[tuple[int, str | None]]] = defaultdict(list)
        for index, changes in enumerate(tree_log.read_changes()):
            for path, state in changes.items():
                self._states[path].append((index, state))
        self._final_states = {path: states[-1][1] for path, states in self._states.items()}
        self._end_time_ns = time.time_ns()
        self.products = {
            path: state for path, state in self._final_states.items() if state and not state.startswith(SYMLINK_PREFIX)
        }
        """The state of each regular file that the build wrote and did not delete, by path."""

    def get_created_paths(self) -> list[str]:
        return [path for path in self._states if path not in self._initial_paths and os.path.lexists(path)]

    def get_overwritten_paths(self) -> list[str]:
        """Return the files that existed before the build, and that it changed or deleted."""
        return [path for path in self._states if path in self._initial_paths]

    def restore_deleted_files(self) -> None:
        """Restore the last contents of each deleted file that existed at some call.

        This is necessary because make deletes intermediate files.
        """
        for path, states in self._states.items():
            last_state = next((state for _, state in reversed(states) if state), "")
            stored_path = Path(self._tree_log.get_stored_path(last_state))
            if self._final_states[path] or path in self._output_paths or not stored_path.is_file():
                continue
            if PLACEHOLDER_MARKER not in stored_path.read_bytes():
                os.makedirs(os.path.dirname(path), exist_ok=True)
                shutil.copyfile(stored_path, path)
                self._final_states[path] = last_state
        self._end_time_ns = time.time_ns()

    def get_state(self, path: str, snapshot_index: int) -> str | None:
        initial_state = _INITIAL_STATE if path in self._initial_paths else None
        return next((state for index, state in reversed(self._states[path]) if index <= snapshot_index), initial_state)

    def get_later_changes(self, snapshot_index: int, call_time_ns: int) -> LaterChanges:
        modified, created, deleted, retargeted = set(), set(), set(), set()
        for path in self._final_states.keys() - self._output_paths:
            state, final_state = self.get_state(path, snapshot_index), self._final_states[path]
            if state == final_state:
                continue
            if state is None:
                created.add(path)
            elif state.startswith(SYMLINK_PREFIX):
                retargeted.add(path)
            elif final_state is None:
                deleted.add(path)
            else:
                modified.add(path)
        return LaterChanges(call_time_ns, self._end_time_ns, *map(frozenset, (modified, created, deleted, retargeted)))
