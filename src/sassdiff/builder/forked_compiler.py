"""Runs one compiler command on several sources with a common prefix, which the compiler reads only once.

    python forked_compiler.py INPUT SUFFIX... -- COMMAND...

The file INPUT contains the common prefix. The compiler is paused with ptrace just before it would read the end of
that file. For each file SUFFIX, its contents are appended to INPUT and a fork of the paused compiler resumes from
there; the files that the fork writes are moved to the directory SUFFIX.outputs. Any unexpected event is a failure,
after which the caller compiles each source separately.

This is a separate program, because it handles every system call of the compiler and must not wait for other threads.
"""

import ctypes
import os
import signal
import sys

# These constants are those of Linux on x86-64.
_PTRACE_TRACEME, _PTRACE_GETREGS, _PTRACE_SETREGS, _PTRACE_DETACH, _PTRACE_SYSCALL, _PTRACE_SETOPTIONS = (
    0,
    12,
    13,
    17,
    24,
    0x4200,
)
_PTRACE_O_TRACESYSGOOD, _PTRACE_O_EXITKILL = 1, 0x100000
_SYSCALL_STOP_SIGNAL = signal.SIGTRAP | 0x80
_SYS_READ, _SYS_LSEEK, _SYS_CLONE = 0, 8, 56
_SYSCALL_INSTRUCTION_BYTES = 2
_CLONE_FLAGS = 0x8000 | 0x2000 | signal.SIGCHLD  # CLONE_PARENT and CLONE_PTRACE make the fork a traced child.
_REGISTER_NAMES = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip "
    "cs eflags rsp ss fs_base gs_base ds es fs gs"
)
_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Registers(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in _REGISTER_NAMES.split()]


def _call_ptrace(request: int, pid: int, data: int = 0) -> None:
    if _libc.ptrace(request, pid, None, data) < 0:
        raise OSError(ctypes.get_errno(), "ptrace")


def _check_condition(condition: bool, error_message: str) -> None:
    if not condition:
        sys.exit(error_message)


def _wait_for_stop(pid: int, expected_signal: int) -> None:
    _, status = os.waitpid(pid, 0)
    _check_condition(
        os.WIFSTOPPED(status) and os.WSTOPSIG(status) == expected_signal,
        "The compiler exited early, or was interrupted.",
    )


def _run_next_syscall(pid: int) -> Registers:
    """Run process `pid` through one system call, which stops it at entry and at exit, and return its registers."""
    for _ in range(2):
        _call_ptrace(_PTRACE_SYSCALL, pid)
        _wait_for_stop(pid, _SYSCALL_STOP_SIGNAL)
    registers = Registers()
    _call_ptrace(_PTRACE_GETREGS, pid, ctypes.addressof(registers))
    return registers


class PausedCompiler:
    def __init__(self, command: list[str], source_path: str) -> None:
        self._pid = os.fork()
        if not self._pid:
            _call_ptrace(_PTRACE_TRACEME, 0)
            os.execv(command[0], command)
        _wait_for_stop(self._pid, signal.SIGTRAP)
        _call_ptrace(_PTRACE_SETOPTIONS, self._pid, _PTRACE_O_TRACESYSGOOD | _PTRACE_O_EXITKILL)
        while not self._is_eof_read(registers := _run_next_syscall(self._pid), source_path):
            pass
        _check_condition(
            len(os.listdir(f"/proc/{self._pid}/task")) == 1, "Cannot fork the compiler: it has more than 1 thread."
        )
        registers.rip -= _SYSCALL_INSTRUCTION_BYTES
        registers.rax = _SYS_READ
        self._registers_before_read = registers

    def run_fork(self, prefix_size: int, total_size: int) -> None:
        """Fork the compiler, and run the fork on the source's bytes from `prefix_size` to `total_size`."""
        descriptor = self._registers_before_read.rdi  # The compiler and its forks share one offset in this file.
        self._inject_syscall(_SYS_LSEEK, descriptor, prefix_size, os.SEEK_SET)
        fork_pid = self._inject_syscall(_SYS_CLONE, _CLONE_FLAGS, 0, 0)
        _check_condition(fork_pid > 0, "The compiler cannot be forked.")
        _wait_for_stop(fork_pid, signal.SIGSTOP)
        self._resume_until_exit(fork_pid)
        _check_condition(
            self._inject_syscall(_SYS_LSEEK, descriptor, 0, os.SEEK_CUR) == total_size,
            "The compiler did not read the entire source.",
        )

    def run_without_fork(self, prefix_size: int) -> None:
        """Resume the compiler itself at offset `prefix_size` of the last source.

        This is faster than a fork, which has to copy each memory page that it modifies.
        """
        self._inject_syscall(_SYS_LSEEK, self._registers_before_read.rdi, prefix_size, os.SEEK_SET)
        self._resume_until_exit(self._pid)

    def _resume_until_exit(self, pid: int) -> None:
        _call_ptrace(_PTRACE_SETREGS, pid, ctypes.addressof(self._registers_before_read))
        _call_ptrace(_PTRACE_DETACH, pid)
        _check_condition(os.waitpid(pid, 0)[1] == 0, "The compiler failed.")

    def _is_eof_read(self, registers: Registers, source_path: str) -> bool:
        is_empty_read = registers.orig_rax == _SYS_READ and registers.rax == 0
        return is_empty_read and os.path.samefile(f"/proc/{self._pid}/fd/{registers.rdi}", source_path)

    def _inject_syscall(self, syscall_number: int, *arguments: int) -> int:
        """Make the paused compiler execute the system call `syscall_number` with `arguments`, and return its result."""
        registers = Registers.from_buffer_copy(self._registers_before_read)
        registers.rax, registers.rdi, registers.rsi, registers.rdx = syscall_number, *arguments
        _call_ptrace(_PTRACE_SETREGS, self._pid, ctypes.addressof(registers))
        return int(_run_next_syscall(self._pid).rax)


def main(source_path: str, *arguments: str) -> None:
    _check_condition(os.uname().machine == "x86_64", "Cannot fork the compiler: only x86-64 is supported.")
    separator_index = arguments.index("--")
    prefix_size = os.path.getsize(source_path)
    compiler = PausedCompiler(list(arguments[separator_index + 1 :]), source_path)
    for suffix_path in arguments[:separator_index]:
        existing_names = set(os.listdir())
        os.truncate(source_path, prefix_size)
        with open(source_path, "ab") as source_file, open(suffix_path, "rb") as suffix_file:
            source_file.write(suffix_file.read())
        if suffix_path == arguments[separator_index - 1]:
            compiler.run_without_fork(prefix_size)
        else:
            compiler.run_fork(prefix_size, os.path.getsize(source_path))
        for name in set(os.listdir()) - existing_names:
            os.renames(name, f"{suffix_path}.outputs/{name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
