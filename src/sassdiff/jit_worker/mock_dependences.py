"""Tracks which code of the tree runs after a kernel's output was read. The mock GPU leaves that output zero."""

import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType

from .code_roles import is_script_or_test
from .protocol import MockDependence


class DependenceTracker:
    """Tracks each pytest test separately, since tests share only what their fixtures and modules set up."""

    def __init__(self, root: str, write_entry: Callable[[MockDependence], None]) -> None:
        self._root = root
        self._write_entry = write_entry
        self._written_entries: set[MockDependence] = set()
        self._tests_with_launches: set[str] = set()
        self._tests_with_reads: set[str] = set()
        self._assertion_depth = 0
        self._has_read_in_assertion = False
        self.has_mapped_memory = False  # The host can read mapped memory without any observable call.

    def enter_assertion(self) -> None:
        """Mark the start of an assertion, or of a statement whose values only assertions use."""
        self._assertion_depth += 1

    def exit_assertion(self) -> None:
        self._assertion_depth -= 1
        self._has_read_in_assertion &= bool(self._assertion_depth)

    def record_launch(self) -> None:
        if self._has_read_in_assertion or _includes_current_test(self._tests_with_reads):
            for frame, line in self._get_in_tree_frames():
                self.record_lines(frame.f_code.co_filename, line, line)
        self._tests_with_launches.add(_get_current_test())
        if self.has_mapped_memory:
            self.record_read()

    def record_read(self) -> None:
        """Record that the host reads device memory."""
        if not _includes_current_test(self._tests_with_launches) or not (stack := self._get_in_tree_frames()):
            return
        if self._assertion_depth:
            self._has_read_in_assertion = True
            stack = [
                (frame, line) for frame, line in stack if not is_script_or_test(frame.f_code.co_filename, self._root)
            ]
        # A method can store the value in its object, where it outlives the assertion.
        if not self._assertion_depth or any(frame.f_code.co_varnames[:1] == ("self",) for frame, _ in stack):
            self._tests_with_reads.add(_get_current_test())
        for frame, line in stack:
            self.record_lines(frame.f_code.co_filename, line, None)

    def record_lines(self, file: str, first_line: int, last_line: int | None) -> None:
        entry = MockDependence(file, first_line, last_line)
        if entry not in self._written_entries:
            self._written_entries.add(entry)
            self._write_entry(entry)

    def _get_in_tree_frames(self) -> list[tuple[FrameType, int]]:
        """Return each active frame in the source tree with its line number, the innermost first."""
        frames = traceback.walk_stack(sys._getframe())
        return [(frame, line) for frame, line in frames if frame.f_code.co_filename.startswith(f"{self._root}/")]


def _get_current_test() -> str:
    """Return the name of the test whose body is running, or "" in a script, a fixture or an import."""
    name = os.environ.get("PYTEST_CURRENT_TEST", "")
    return name if name.endswith("(call)") else ""


def _includes_current_test(tests: set[str]) -> bool:
    return "" in tests or _get_current_test() in tests
