"""Runs shell commands with the compiler wrapper instead of every compiler, and reads the logged compilations."""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import msgspec

from sassdiff.builder.kinds.intercept.calls import CompilerCall
from sassdiff.builder.kinds.intercept.file_history import FileHistory
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation, NvccCall, find_compilations
from sassdiff.builder.sides import Side
from sassdiff.builder.tree_log import TreeLog
from sassdiff.model.errors import BuildError
from sassdiff.runtime.processes import open_scratch_directory, run_command
from sassdiff.runtime.shared_library import build_shared_library

_COMPILER_PATH_PATTERN = r"/(nvcc|ptxas|([^/]*-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|ld|ld\.[a-z]+)(-[0-9.]+)?)$"
_VOLATILE_VARIABLES = re.compile(r"_|(OLD)?PWD|SHLVL|LC_CTYPE|M(AKE\w*|FLAGS)")
_COMMAND_KIND_HINT = 'Use kind = "command", which reads the files that the build produces.'


class Recording:
    """One intercepted run of a build. With `use_placeholders`, nothing is compiled or linked."""

    def __init__(self, side: Side, directory: Path, env: dict[str, str], use_placeholders: bool) -> None:
        self._side, self._directory = side, directory
        self.tree_log = TreeLog(str(side.tree.workspace_directory), str(directory))
        self._initial_paths = self.tree_log.take_initial_snapshot()
        self._start_time_ns = time.time_ns() - 4_000_000  # A file's timestamp lags behind the clock.
        settings = {
            "home": f"{side.tree.workspace_directory}/",
            "started": self._start_time_ns,
            "use_placeholders": use_placeholders,
        }
        (directory / "settings.json").write_text(json.dumps(settings))
        self._env = env | _prepare_interception_env(side, directory, env)

    def run_command(self, command: str, cwd: Path) -> None:
        session, env = self._side.session, self._env | {"PWD": str(cwd)}
        argv, description = ["/bin/sh", "-c", command], f"`{self._side.tree.format_for_display(command)}`"
        session.scheduler.run_locally(
            partial(run_command, argv, cwd=cwd, env=env, timeout=session.options.timeout, description=description)
        )

    @property
    def has_executed_placeholder(self) -> bool:
        return (self._directory / "needed").exists()

    @cached_property
    def calls(self) -> list[CompilerCall]:
        """The logged calls. Read this only after `run_command`."""
        log_path = self._directory / "calls.jsonl"
        lines = log_path.read_bytes().splitlines() if log_path.exists() else []
        # This needs the standard library's parser, since a path that is not valid UTF-8 is written with surrogates.
        return [msgspec.convert(json.loads(line), CompilerCall) for line in lines]

    @cached_property
    def history(self) -> FileHistory:
        """The history of the tree's files. Read this only after `run_command`."""
        return FileHistory(self.tree_log, self._initial_paths, self.output_paths)

    @property
    def output_paths(self) -> set[str]:
        return {output.path for call in self.calls for output in call.outputs}

    def restore_tree(self) -> None:
        """Restore the tree to its state before `run_command`, so that the build can run again."""
        tree = self._side.tree
        for path in self.history.get_created_paths():
            os.unlink(path)
        for directory, _, _ in tree.root.walk(top_down=False):
            is_new = (
                directory.stat().st_ctime_ns >= self._start_time_ns
                and ".git" not in directory.relative_to(tree.root).parts
            )
            if is_new and not any(directory.iterdir()):
                directory.rmdir()
        for path in self.history.get_overwritten_paths():
            tree.restore_file(os.path.relpath(path, tree.root))

    def reject_external_outputs(self) -> None:
        for path in (path for call in self.calls for path in call.external_outputs):
            raise BuildError(f"The build writes {path}, outside its tree, where it could be stale. Build in the tree.")

    def find_compilations(self, target: str = "") -> dict[CompilerCall, list[Compilation]]:
        """Return the CUDA compilations of each call, and restore the sources and headers that the build deleted."""
        self.history.restore_deleted_files()
        return {call: list(self._iter_call_compilations(call, target)) for call in self.calls}

    def _iter_call_compilations(self, call: CompilerCall, target: str) -> Iterator[Compilation]:
        if call.has_output and (reason := call.get_unsupported_reason()):
            raise BuildError(f"The build generates device code {reason}, which is not supported. {_COMMAND_KIND_HINT}")
        if call.program_name != "nvcc" or not call.has_output:
            return
        # An empty value represents a variable that the build unset.
        variables = dict.fromkeys(self._env, "") | call.env
        env = {
            name: value
            for name, value in variables.items()
            if self._env.get(name) != value and not _VOLATILE_VARIABLES.fullmatch(name)
        }
        later_changes = self.history.get_later_changes(call.snapshot_index, call.time_ns)
        for compilation in find_compilations(NvccCall(call.program, call.arguments, call.env), Path(call.cwd), target):
            if compilation.path.startswith(f"{self._directory}/") or not os.path.isfile(compilation.path):
                name = os.path.basename(compilation.path)
                raise BuildError(f"The build compiles {name} in a temporary directory. {_COMMAND_KIND_HINT}")
            output = compilation.output and os.path.join(call.cwd, compilation.output)
            yield compilation._replace(env=env, later_changes=later_changes, output=output)


@contextmanager
def open_recording(side: Side, env: dict[str, str], use_placeholders: bool = True) -> Iterator[Recording]:
    """Yield a new recording for `side`.

    The outputs of its calls are removed on exit, so that no later build treats them as real or as up to date.
    """
    with open_scratch_directory() as directory:
        recording = Recording(side, directory, env, use_placeholders)
        try:
            yield recording
        finally:
            for path in recording.output_paths:
                Path(path).unlink(missing_ok=True)


def _prepare_interception_env(side: Side, directory: Path, env: dict[str, str]) -> dict[str, str]:
    """Create the helper files in `directory`, and return the variables to add to `env` to intercept compiler calls."""
    library = build_shared_library(Path(__file__).with_name("intercept.c"), "libsassdiff-intercept.so", side.session)
    if re.search("[ :]", str(library)):
        raise BuildError(
            f"Cannot add {library} to LD_PRELOAD. Set TMPDIR to a directory with no space or colon in its path."
        )
    # sccache would forward the compilation to its server, whose calls are not intercepted.
    (directory / "bin").mkdir()
    (directory / "bin/sccache").write_text('#!/bin/sh\ncase "$1" in -*) ;; *) exec "$@" ;; esac\n')
    (directory / "bin/sccache").chmod(0o755)
    (directory / "tmp").mkdir()
    return {
        "LD_PRELOAD": " ".join([str(library), env.get("LD_PRELOAD", "")]).strip(),
        "PATH": os.pathsep.join([str(directory / "bin"), env["PATH"]])
        if shutil.which("sccache", path=env["PATH"])
        else env["PATH"],
        "TMPDIR": str(directory / "tmp"),
        "CCACHE_DISABLE": "1",
        "SASSDIFF_COMPILERS": _COMPILER_PATH_PATTERN,
        "SASSDIFF_PYTHON": sys.executable,
        "SASSDIFF_COMPILER_WRAPPER": str(Path(__file__).with_name("compiler_wrapper.py")),
        "SASSDIFF_RECORDING": str(directory),
    }
