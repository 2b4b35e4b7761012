"""Records what user code launches. Entries are appended to files unbuffered, so child processes can add theirs."""

import dataclasses
import hashlib
import json
import linecache
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from .code_roles import is_script_or_test
from .mock_dependences import DependenceTracker
from .protocol import (
    ERRORS_FILE,
    LAUNCHES_FILE,
    MOCK_DEPENDENCES_FILE,
    PROGRAMS_FILE,
    Launch,
    MockDependence,
    Program,
    PythonRequest,
    SourceLine,
    Specialization,
)

# The limit applies to launches from one site with equal inputs. A new specialization is always recorded.
_MAX_REPEATED_LAUNCHES = 64


class LaunchLog:
    def __init__(self, request: PythonRequest, exchange_directory: Path) -> None:
        self.device = request.device
        self.with_line_info = request.with_line_info
        self.root = str(exchange_directory.joinpath("root").resolve())
        self.exchange_directory = exchange_directory
        self.has_launched = False
        # A JIT that launches through the driver sets these two: each symbol's specialization, and the kernel arguments
        # of the launch that it is about to make.
        self.specializations: dict[str, Specialization] = {}
        self.pending_arguments: Iterable[object] = ()
        self.exit_callbacks: list[Callable[[], object]] = []  # They compile the code that the script only defined.
        self.dependences = DependenceTracker(self.root, partial(self.append_entry, MOCK_DEPENDENCES_FILE))
        self._launch_counts: Counter[tuple[str, ...]] = Counter()
        self._recorded_launches: set[str] = set()

    def save_blob(self, contents: bytes) -> str:
        """Write `contents` to a file in the exchange directory, and return the name of that file."""
        name = hashlib.sha256(contents).hexdigest()
        if not (self.exchange_directory / name).exists():
            (self.exchange_directory / name).write_bytes(contents)
        return name

    def record_compilation(
        self, code_file: str, symbol: str = "", specialization: Specialization | None = None
    ) -> None:
        """Record that the code in `code_file` was compiled or loaded. An empty `symbol` means all of its kernels."""
        self.append_entry(
            LAUNCHES_FILE,
            Launch(code_file, symbol, specialization or Specialization(), (), 0, self._compute_site_digest(), ""),
        )

    def record_launch(
        self,
        code_file: str,
        symbol: str,
        specialization: Specialization,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        dynamic_shared_bytes: int,
        arguments: Iterable[object],
    ) -> None:
        self.has_launched = True
        self.dependences.record_launch()
        site_digest, inputs_digest = (
            self._compute_site_digest(),
            _compute_digest(map(_format_dtype_and_shape, filter(_is_array, arguments))),
        )
        launch = Launch(
            code_file, symbol, specialization, block, dynamic_shared_bytes, site_digest, inputs_digest, grid
        )
        self._launch_counts[code_file, symbol, site_digest, inputs_digest] += 1
        if (
            self._launch_counts[code_file, symbol, site_digest, inputs_digest] <= _MAX_REPEATED_LAUNCHES
            or repr(launch) not in self._recorded_launches
        ):
            self._recorded_launches.add(repr(launch))
            self.append_entry(LAUNCHES_FILE, launch)

    def record_program(self, source: bytes, include_dirs: Iterable[str]) -> None:
        """Record C++ `source` that is compiled at run time, so that the parent can find the headers it may read."""
        self.append_entry(
            PROGRAMS_FILE, Program(self.save_blob(source), [os.path.abspath(directory) for directory in include_dirs])
        )

    def record_error(self, message: str) -> None:
        """Record an error that fails the target, even if the script catches the exception and continues."""
        self.append_entry(ERRORS_FILE, message)

    def record_unsupported_jit(self, jit_name: str, hint: str = "Remove that use from the script.") -> None:
        self.record_error(f"The script uses {jit_name}, whose kernels sassdiff cannot intercept. {hint}")

    def append_entry(self, file_name: str, entry: Launch | MockDependence | Program | SourceLine | str) -> None:
        line = json.dumps(entry if isinstance(entry, str) else dataclasses.asdict(entry), ensure_ascii=False)
        with open(self.exchange_directory / file_name, "ab", buffering=0) as stream:
            stream.write(line.encode(errors="replace") + b"\n")

    def is_in_tree(self, file: str) -> bool:
        return file.startswith(f"{self.root}/")

    def _compute_site_digest(self) -> str:
        """Return a digest of the current test and of the stack frames that are in the source tree.

        Any edit can shift line numbers, so a line of the script or of a test is identified by its text.
        """
        components = [os.environ.get("PYTEST_CURRENT_TEST", "")]
        for frame, line in traceback.walk_stack(sys._getframe()):
            file = frame.f_code.co_filename
            if self.is_in_tree(file):
                includes_text = is_script_or_test(file, self.root)
                components += [frame.f_code.co_name, linecache.getline(file, line).strip() if includes_text else ""]
        return _compute_digest(components)


def _is_array(argument: object) -> bool:
    return bool(getattr(argument, "shape", None)) and hasattr(argument, "dtype")


def _format_dtype_and_shape(array: object) -> str:
    return repr([getattr(array, name) for name in ("dtype", "shape")])


def _compute_digest(components: Iterable[str]) -> str:
    return hashlib.sha256(ascii(list(components)).encode()).hexdigest()[:12]
