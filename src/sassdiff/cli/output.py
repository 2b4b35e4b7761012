"""Writes results to standard output and to files, and writes progress and diagnostics to standard error."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from sassdiff.model.errors import SassdiffError
from sassdiff.model.inspection import Inspection, Save
from sassdiff.model.result import Log, Report
from sassdiff.report.render import FORMATS_BY_SUFFIX, infer_format_from_path, render_result, resolve_format_name
from sassdiff.runtime.cache import write_file_atomically
from sassdiff.runtime.sanitization import escape_ci_commands, escape_unprintable, sanitize_log_message
from sassdiff.runtime.session import Progress

_CLEAR_SCREEN = "\x1b[H\x1b[2J\x1b[3J"


def print_stderr(message: str) -> None:
    # The message and its newline are one write, because threads share the stream.
    print(sanitize_log_message(message) + "\n", end="", file=sys.stderr, flush=True)


class _StderrLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_stderr(record.getMessage())


def enable_verbose_logging() -> None:
    logger = logging.getLogger("sassdiff")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_StderrLogHandler())


def print_stdout(text: str) -> None:
    print(escape_ci_commands(escape_unprintable(text)), flush=True)


def remove_stale_reports(files: list[str], input_paths: Sequence[Path] = ()) -> None:
    """Delete each of `files` that has the suffix of a report and is not one of `input_paths`.

    This runs first, so that a run that fails or is killed leaves no earlier passing report for a gate to read.
    """
    protected_paths = {path.resolve() for path in input_paths}
    for path in map(Path, files):
        if path.suffix.lower() in FORMATS_BY_SUFFIX and path.is_file() and path.resolve() not in protected_paths:
            path.resolve().unlink()


class Output:
    def __init__(self, format: str, files: list[str], exit_zero: bool, input_paths: Sequence[Path] = ()) -> None:
        """Validate `format` and `files` immediately, so that an invalid value fails before a long compilation."""
        remove_stale_reports(files, input_paths)
        self.format = resolve_format_name(format)
        self._formats_by_path = {Path(file): infer_format_from_path(Path(file)) for file in files}
        self._exit_zero = exit_zero
        for path in self._formats_by_path:
            directory = next(parent for parent in path.absolute().parents if parent.exists())
            if path.is_dir() or not directory.is_dir() or not os.access(directory, os.W_OK):
                raise SassdiffError(f"Cannot write --output '{path}': the path must be a file in a writable directory.")

    @property
    def needs_all_source_lines(self) -> bool:
        return not {"html", "sarif"}.isdisjoint((self.format, *self._formats_by_path.values()))

    @property
    def includes_html(self) -> bool:
        return "html" in (self.format, *self._formats_by_path.values())

    def write_result(self, result: Report | Log | Inspection, show_listings: bool = False) -> int:
        """Write `result` to the output files and to standard output, and return the exit code.

        The files are written first, so that a closed pipe does not lose the result.
        """
        self._write_files(result, show_listings)
        self.print_result(result, show_listings)
        # Standard error gets the causes of a failed run, unless it has already received them in the text report.
        if result.exit_code == 2 and not (self.format == "text" and _is_stdout_same_as_stderr()):
            for message in _collect_error_messages(result)[:5]:
                print_stderr(f"sassdiff: {message}")
        return 0 if self._exit_zero and result.exit_code == 1 else result.exit_code

    def print_result(self, result: Report | Log | Inspection, show_listings: bool = False) -> None:
        sys.stdout.write(render_result(result, self.format, *_detect_terminal_settings(), show_listings))
        sys.stdout.flush()

    @property
    def paths(self) -> list[Path]:
        return list(self._formats_by_path)

    def write_watch_result(self, save: Save) -> None:
        """Write `save`, one iteration of `--watch`. A terminal shows only the latest; JSON has one line for each."""
        from sassdiff.report.views.watch import build_watch_blocks
        from sassdiff.report.writers.json import render_json
        from sassdiff.report.writers.terminal import render_terminal

        self._write_files(save.inspection)
        if self.format == "json":
            sys.stdout.write(render_json(save))
        else:
            blocks = build_watch_blocks(save.inspection, save.since_previous, save.since_base)
            sys.stdout.write(
                (_CLEAR_SCREEN if sys.stdout.isatty() else "")
                + render_terminal(blocks, *_detect_terminal_settings())
                + "\n"
            )
        sys.stdout.flush()
        print_stderr("Watching for the next save. Ctrl-C stops.")

    def _write_files(self, result: Report | Log | Inspection, show_listings: bool = False) -> None:
        for path, format in self._formats_by_path.items():
            write_file_atomically(path.resolve(), render_result(result, format, show_listings=show_listings).encode())


def _detect_terminal_settings() -> tuple[int | None, bool]:
    """Return the width of standard output in columns, or None if it has no width, and whether to use color."""
    is_terminal = sys.stdout.isatty()
    width = shutil.get_terminal_size().columns if is_terminal or os.environ.get("COLUMNS") else None
    use_color = (is_terminal and os.environ.get("TERM") != "dumb") or bool(os.environ.get("FORCE_COLOR"))
    return width, use_color and not os.environ.get("NO_COLOR")


def _collect_error_messages(result: Report | Log | Inspection) -> list[str]:
    reports: list[Report | Inspection] = (
        [entry.report for entry in result.commits] if isinstance(result, Log) else [result]
    )
    errors = dict.fromkeys(error for report in reports for error in report.errors)
    targets_by_error = {unit.error: unit.target for report in reports for unit in report.units if unit.error}
    return [*errors, *(f"{target}: {error}" for error, target in targets_by_error.items())]


def _is_stdout_same_as_stderr() -> bool:
    return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())


class _LogProgress(Progress):
    """Prints progress as separate lines, for a CI log."""

    def __init__(self) -> None:
        self._lock = Lock()
        self.begin("", 0)

    def begin(self, activity: str, steps: int) -> None:
        self._activity, self._total_steps, self._completed_steps = activity, steps, 0

    def advance(self, finished: str) -> None:
        with self._lock:
            self._completed_steps += 1
            if finished:
                print_stderr(f"{self._activity} [{self._completed_steps}/{self._total_steps}] {finished}")

    def note(self, message: str) -> None:
        print_stderr(message)


class _ProgressBar(Progress):
    def __init__(self, bar: Any) -> None:
        self._bar = bar
        self._task_id = bar.add_task("Preparing", total=None, finished="")

    def begin(self, activity: str, steps: int) -> None:
        self._bar.reset(self._task_id, total=steps, description=activity, finished="")

    def advance(self, finished: str) -> None:
        self._bar.update(self._task_id, advance=1, finished=sanitize_log_message(finished))

    def note(self, message: str) -> None:
        self._bar.console.print(sanitize_log_message(message), markup=False, highlight=False, emoji=False)


@contextmanager
def open_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield _LogProgress()
        return
    from rich import progress
    from rich.console import Console

    finished_column = progress.TextColumn("{task.fields[finished]}", style="dim", markup=False)
    columns = (
        "{task.description}",
        progress.BarColumn(24),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        finished_column,
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield _ProgressBar(bar)
