"""Injects faults. Each must give the correct verdict or exit code 2 with its cause, and leave no child process.

Faults of one kind share a cache, so an invalid entry that any of them stores fails the final run without faults.
"""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
from helpers import COMMAND, assert_error_exit, fingerprint_directory, make_kernel, make_toolkit, write_script
from minimal_runtime import minimal_runtime, use_full_runtime  # noqa: F401

pytestmark = pytest.mark.usefixtures("cache")
DIFF_ARGUMENTS = ["HEAD~1..HEAD", "-a", "90", "--lines=none"]
WAIT_TIMEOUT_SECONDS = 30


@pytest.fixture
def changed_repo(repo):
    return repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})


def wait_until(condition):
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_process_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def have_processes_exited(pid_file):
    return not any(is_process_running(int(pid)) for pid in pid_file.read_text().split())


@pytest.mark.parametrize("stage", ["checkout", "preprocess", "cicc", "ptxas"])
def test_signal_stops_child_processes_and_next_run_succeeds(changed_repo, tmp_path, stage):
    pid_file = tmp_path / "pids"
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    stall_script = f'if [ -n "$STALL" ]; then sleep 99 & echo $$ $! >> {pid_file}; wait; fi'
    toolkit = make_toolkit(tmp_path / "toolkit", **{stage: f'{stall_script}; exec "$REAL" "$@"'})
    arguments = [*DIFF_ARGUMENTS, "--toolkit", toolkit]
    env = {"TMPDIR": str(temporary_directory)}
    if stage == "preprocess":
        host_compiler = write_script(tmp_path / "g++", f'case "$*" in *-MD*) {stall_script};; esac; exec g++ "$@"')
        arguments.append(f"--flags=-ccbin={host_compiler}")
    if stage == "checkout":
        write_script(
            tmp_path / "bin/git",
            f'case "$*" in *checkout*) [ -z "$STALL" ] || touch .git/index.lock; {stall_script};; esac; PATH=${{PATH#*:}} exec git "$@"',
        )
        env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    expected_fingerprint = fingerprint_directory(changed_repo.root)
    for signal_number, expected_exit_code in ((signal.SIGINT, 2), (signal.SIGTERM, 2), (signal.SIGKILL, -9)):
        pid_file.unlink(missing_ok=True)
        child = subprocess.Popen(
            [*COMMAND, *arguments],
            cwd=changed_repo.root,
            env=os.environ | env | {"STALL": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_until(pid_file.exists)
        child.send_signal(signal_number)
        _, stderr = child.communicate(timeout=20)
        assert child.returncode == expected_exit_code, f"{signal_number.name}: {stderr}"
        assert "Traceback" not in stderr
        assert signal_number == signal.SIGKILL or "Interrupted" in stderr
        wait_until(lambda: have_processes_exited(pid_file) and not list(temporary_directory.iterdir()))
        assert fingerprint_directory(changed_repo.root) == expected_fingerprint
    assert changed_repo.run_cli(*arguments, env=env).returncode == 1


def test_signal_delivered_to_worker_thread_interrupts_run(changed_repo, tmp_path):
    stall_script = f"sleep 99 & echo $$ $! >> {tmp_path}/pids; wait"
    arguments = [*DIFF_ARGUMENTS, "--toolkit", make_toolkit(tmp_path / "toolkit", ptxas=stall_script)]
    with subprocess.Popen([*COMMAND, *arguments], cwd=changed_repo.root, stderr=subprocess.PIPE) as child:
        wait_until((tmp_path / "pids").exists)
        thread_id = max(thread.id for thread in psutil.Process(child.pid).threads()[1:3])
        assert ctypes.CDLL(None).tgkill(child.pid, thread_id, signal.SIGTERM) == 0
        try:
            assert b"Interrupted" in child.communicate(timeout=20)[1]
        finally:
            child.kill()


@pytest.mark.parametrize("tool", ["cicc", "ptxas"])
def test_compiler_fault_exits_with_cause_and_next_run_succeeds(changed_repo, tmp_path, tool):
    pid_file = tmp_path / "pids"
    pid_file.touch()
    toolkit = make_toolkit(tmp_path / "toolkit", **{tool: 'eval "$FAULT"; exec "$REAL" "$@"'})
    arguments = [*DIFF_ARGUMENTS, "--toolkit", toolkit]
    for fault_script, expected_message in (
        ("kill -KILL $$", "lack of memory"),
        ("exit 0", "wrote nothing"),
        ("printf 'caf\\351: error: no\\n' >&2; exit 1", "caf\ufffd: error"),
        ("echo invalid > output; exit 0", "ptxas"),
    ):
        assert_error_exit(changed_repo.run_cli(*arguments, env={"FAULT": fault_script}), expected_message)
    stall_script = f"sleep 99 & echo $! >> {pid_file}; wait"
    assert_error_exit(changed_repo.run_cli(*arguments, "--timeout=3", env={"FAULT": stall_script}), "raise --timeout")
    assert have_processes_exited(pid_file)
    assert changed_repo.run_cli(*arguments).returncode == 1


def test_full_disk_exits_with_error_and_next_run_succeeds(changed_repo, monkeypatch):
    use_full_runtime(monkeypatch)  # The preprocessed source must exceed the largest limit.
    for max_file_bytes in (0, 2000, 200_000):
        limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        assert_error_exit(changed_repo.run_cli(*DIFF_ARGUMENTS, preexec_fn=limit_file_size), "space")
    assert changed_repo.run_cli(*DIFF_ARGUMENTS).returncode == 1


def test_unwritable_stdout_exits_with_error_and_writes_output_file(changed_repo, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "wb") as full_device:
        for output, expected_message in ((writer, "pipe was closed"), (full_device, "No space left")):
            process = subprocess.run(
                [*COMMAND, *DIFF_ARGUMENTS, "-o", tmp_path / "report.md"],
                cwd=changed_repo.root,
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
            )
            assert_error_exit(process, expected_message)
            assert "Traceback" not in process.stderr and "Exception" not in process.stderr
    assert (
        subprocess.run([*COMMAND, *DIFF_ARGUMENTS], cwd=changed_repo.root, stdout=writer, stderr=writer).returncode == 2
    )
    assert (tmp_path / "report.md").read_text().startswith("**Changed")


def test_internal_error_exits_with_code_2(changed_repo):
    crash_script = "import sassdiff.commands.diff as diff, sassdiff.cli.main as cli; diff.diff_range = None; cli.main()"
    process = subprocess.run(
        [sys.executable, "-c", crash_script, *DIFF_ARGUMENTS], cwd=changed_repo.root, capture_output=True, text=True
    )
    assert_error_exit(process, "Internal error")


def test_secrets_are_redacted_from_reports(changed_repo):
    changed_repo.commit(
        {
            "sassdiff.toml": '[[target]]\nkind = "command"\nrun = "echo $MY_TOKEN https://me:pw@host/x; false"\nartifacts = "a.o"'
        }
    )
    process = changed_repo.run_cli(
        *DIFF_ARGUMENTS, "-f", "json", "--flags=-DKEY=hunter2hunter2", env={"MY_TOKEN": "hunter2hunter2"}
    )
    assert process.returncode == 2 and "***" in process.stdout
    assert "hunter2" not in process.stdout + process.stderr and "me:pw" not in process.stdout + process.stderr


def test_compilation_is_retried_after_dask_worker_is_killed(changed_repo, tmp_path):
    from distributed import LocalCluster

    # The first compile on the cluster kills the worker that runs it.
    kill_script = f'if mkdir {tmp_path}/killed 2>/dev/null; then kill -KILL $PPID; fi; echo $PPID >> {tmp_path}/parents; exec "$REAL" "$@"'
    toolkit = make_toolkit(tmp_path / "toolkit", cicc=kill_script)
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=tmp_path,
        silence_logs=50,
    ) as cluster:
        report = changed_repo.diff(toolkit=str(toolkit), scheduler=cluster.scheduler_address, archs=["80", "90"])
    assert [kernel.reasons for _, kernel in report.kernels()] == [("operands",)] * 2
    assert (tmp_path / "killed").exists() and str(os.getpid()) not in (tmp_path / "parents").read_text().split()
