"""Runs child processes so that none outlives sassdiff, regardless of how sassdiff exits."""

import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from sassdiff.model.errors import FREE_SPACE_HINT, BuildError, SassdiffError
from sassdiff.model.limits import DEFAULT_TIMEOUT_SECONDS

MAX_LOG_LINES = 40
_POLL_INTERVAL_SECONDS = 0.25
_log = logging.getLogger(__name__)
# Child processes join the process group of this shell. Its stdin closes when sassdiff exits, even by SIGKILL.
# It sends SIGTERM first, because ninja runs its jobs in separate process groups and must stop them itself.
_WATCHDOG_SCRIPT = "trap '' TERM; read _; kill -TERM 0; sleep 0.3; rm -rf -- \"$0\"; kill -KILL 0"


class _ProcessGroup:
    """The child processes of all active runs in this process, and their scratch directory."""

    def __init__(self) -> None:
        try:
            self.scratch_directory = Path(tempfile.mkdtemp(prefix="sassdiff-")).resolve()
        except OSError as error:
            raise SassdiffError(f"Cannot create a temporary directory: {error.strerror}. {FREE_SPACE_HINT}") from error
        self.reference_count = 0
        self.is_stopping = False
        self.watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT, self.scratch_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def kill_children(self) -> None:
        self.is_stopping = True
        _kill_process_trees([pid for pid in _list_child_pids() if _get_process_group_id(pid) == self.watchdog.pid])

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.watchdog.pid, signal.SIGKILL)
        self.watchdog.communicate()
        shutil.rmtree(self.scratch_directory, ignore_errors=True)


_lock = threading.RLock()
_process_group: _ProcessGroup | None = None


@contextmanager
def _acquire_process_group() -> Iterator[_ProcessGroup]:
    global _process_group
    with _lock:
        group = _process_group = _process_group or _ProcessGroup()
        group.reference_count += 1
    try:
        yield group
    finally:
        with _lock:
            group.reference_count -= 1
            if not group.reference_count:
                _process_group = None
                group.close()


@contextmanager
def open_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory that is deleted even if this process is killed."""
    with (
        _acquire_process_group() as group,
        tempfile.TemporaryDirectory(dir=group.scratch_directory, ignore_cleanup_errors=True) as directory,
    ):
        yield Path(directory)


def kill_child_processes() -> None:
    """Kill every running child process, and prevent new ones from starting until the interrupted run has unwound."""
    with _lock:
        if _process_group:
            _process_group.kill_children()


def run_command(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    check: bool = True,
    description: str = "",
    on_line: Callable[[str], None] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` and capture its output.

    With `check`, a nonzero exit status raises a BuildError that contains `description` and the output.
    """
    description = description or Path(command[0]).name
    _log.debug("Running %s", shlex.join(map(str, command)))
    # The streams are files, because a daemon that the child starts, such as sccache, would hold a pipe open forever.
    with (
        _acquire_process_group() as group,
        tempfile.TemporaryFile(dir=group.scratch_directory) as stdin_file,
        tempfile.TemporaryFile(dir=group.scratch_directory) as stdout_file,
        tempfile.TemporaryFile(dir=group.scratch_directory) as stderr_file,
    ):
        stdin_file.write(stdin)
        stdin_file.seek(0)
        with _lock:
            if group.is_stopping:
                raise KeyboardInterrupt
            try:
                child = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=env,
                    stdin=stdin_file,
                    stdout=stdout_file,
                    stderr=stderr_file,
                    process_group=group.watchdog.pid,
                )
            except OSError as error:
                raise BuildError(
                    f"Cannot run {command[0]}: {error.strerror}. Install it, or run `sassdiff doctor`."
                ) from error
        with _stream_lines(stdout_file.fileno(), on_line) if on_line else nullcontext():
            _wait_for_exit(child, timeout, description)
        if not shutil.disk_usage(group.scratch_directory).free:
            raise BuildError(f"The disk filled up while {description} ran. {FREE_SPACE_HINT}")
        stdout_file.seek(0)
        stderr_file.seek(0)
        result = subprocess.CompletedProcess(command, child.returncode, stdout_file.read(), stderr_file.read())
    if check and result.returncode:
        raise BuildError(describe_failure(description, result.returncode, result.stdout + result.stderr))
    return result


@contextmanager
def _stream_lines(descriptor: int, on_line: Callable[[str], None]) -> Iterator[None]:
    """Call `on_line` with each line that a child process writes to the file `descriptor` during the context."""
    stop_event = threading.Event()

    def poll_file() -> None:
        offset, is_last_poll = 0, False
        while not is_last_poll:
            is_last_poll = stop_event.wait(_POLL_INTERVAL_SECONDS)
            data = os.pread(descriptor, os.fstat(descriptor).st_size, offset)
            for line in data.split(b"\n")[:-1]:
                offset += len(line) + 1
                on_line(decode_output(line))

    thread = threading.Thread(target=poll_file)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _wait_for_exit(child: subprocess.Popen[bytes], timeout: float, description: str) -> None:
    timeout_event = threading.Event()

    def handle_timeout() -> None:
        timeout_event.set()
        _kill_process_trees([child.pid])

    # Popen.wait(timeout) polls, which would add up to 50 ms to every short command.
    timer = threading.Timer(timeout, handle_timeout)
    timer.daemon = True
    timer.start()
    try:
        child.wait()
    except BaseException:
        _kill_process_trees([child.pid])
        child.wait()
        raise
    finally:
        timer.cancel()
    if timeout_event.is_set():
        raise BuildError(f"{description} did not finish in {timeout:g} s. If it needs longer, raise --timeout.")


def _list_child_pids() -> list[int]:
    import psutil

    return [child.pid for child in psutil.Process().children()]


def _get_process_group_id(pid: int) -> int | None:
    with suppress(ProcessLookupError):
        return os.getpgid(pid)
    return None


def _kill_process_trees(pids: list[int]) -> None:
    import psutil

    for pid in pids:
        with suppress(psutil.Error):
            root = psutil.Process(pid)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()


def decode_output(output: bytes) -> str:
    return output.decode(errors="replace")


def describe_failure(description: str, exit_status: int, output: bytes) -> str:
    if exit_status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return f"{description} was killed, most likely for lack of memory. Lower --jobs, or give it more memory."
    if exit_status == -signal.SIGXFSZ or re.search(rb"No space left|File size limit|Disk quota", output):
        return f"{description} could not write its output. {FREE_SPACE_HINT}"
    outcome = f"crashed ({signal.strsignal(-exit_status)})" if exit_status < 0 else f"failed (exit {exit_status})"
    return f"{description} {outcome}:\n{extract_log_excerpt(decode_output(output))}".rstrip()


def extract_log_excerpt(log: str) -> str:
    """Return up to `MAX_LOG_LINES` lines of `log` that explain a failure: from its first error, or else its end."""
    lines = [line[:400] for line in log.splitlines() if line.strip()]
    start = max(0, len(lines) - MAX_LOG_LINES)
    error_indices = (
        index
        for index, line in enumerate(lines)
        if any(marker in line for marker in ("error:", "error #", "CMake Error"))
    )
    start = min(start, max(0, next(error_indices, start + 2) - 2))
    omitted_count = len(lines) - MAX_LOG_LINES
    excerpt = "\n".join(lines[start : start + MAX_LOG_LINES])
    return f"{excerpt}\n({omitted_count} more lines)" if omitted_count > 0 else excerpt
