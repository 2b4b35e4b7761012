"""Dispatches the command. It is the only module that converts errors to exit codes."""

import errno
import gc
import io
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from sassdiff import __version__
from sassdiff.cli.signals import install_signal_handlers
from sassdiff.model.errors import FREE_SPACE_HINT, SassdiffError
from sassdiff.model.limits import GC_THRESHOLD
from sassdiff.runtime.sanitization import sanitize_log_message

ERROR_EXIT_CODE = 2
_USAGE_HINTS = {
    r"No such option:? '?-\w": "A revision that starts with a dash goes after `--`. ",
    "extra argument": "Write two revisions as A..B, and name files with --target. ",
}


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    gc.set_threshold(GC_THRESHOLD)
    install_signal_handlers(ERROR_EXIT_CODE)
    exit_code = run_with_error_handling(lambda: _dispatch_command(sys.argv[1:]))
    gc.freeze()  # Otherwise Python spends a tenth of a second on garbage collection at exit.
    sys.exit(exit_code)


def run_with_error_handling(function: Callable[[], int]) -> int:
    """Return the exit code of `function`. If it raises, print an error message and return `ERROR_EXIT_CODE`."""
    try:
        return function()
    except KeyboardInterrupt:
        message = "Interrupted. Run the command again to resume: completed compilations are in the cache."
    except BrokenPipeError:
        message = "The pipe was closed before the report was written. Use --output FILE to keep it."
    except SassdiffError as error:
        message = str(error)
    except OSError as error:
        is_out_of_space = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        hint = FREE_SPACE_HINT if is_out_of_space else "Check the path and its permissions."
        message = f"{error.filename or 'Input or output'}: {error.strerror or error}. {hint}"
    except MemoryError:
        message = "Out of memory. Compare fewer architectures at once with --arch, or give it more memory."
    except Exception as error:
        if os.environ.get("SASSDIFF_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        message = f"Internal error: {error!r}. Please report it, with the output of a run with SASSDIFF_DEBUG=1."
    _print_fatal_error(message)
    return ERROR_EXIT_CODE


def _print_fatal_error(message: str) -> None:
    with suppress(OSError):
        print(sanitize_log_message(f"sassdiff: {message}"), file=sys.stderr, flush=True)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Without the redirection, the flush at exit fails too, and Python changes the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _dispatch_command(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"sassdiff {__version__}")
        return 0
    from typer.main import get_command_from_info

    from sassdiff.cli.commands import app

    commands = {info.callback.__name__: info for info in app.registered_commands if info.callback}
    name = next((argument for argument in arguments[:1] if argument in commands), None)
    _prepare_invocation(name, arguments)
    command = get_command_from_info(commands[name or "diff"], pretty_exceptions_short=True, rich_markup_mode=None)
    if name:
        return _invoke_command(command, f"sassdiff {name}", arguments[1:])
    command.epilog = _format_command_list(commands)
    return _invoke_command(command, "sassdiff", arguments)


def _prepare_invocation(command_name: str | None, arguments: list[str]) -> None:
    if command_name not in ("report", "snapshot") and {"-h", "--help"}.isdisjoint(arguments):
        _remove_stale_output_files(arguments)
    if command_name and "--" not in arguments:
        _reject_ambiguous_command(command_name, arguments[1:])


def _format_command_list(commands: dict[str, Any]) -> str:
    lines = [f"  {name:9} {info.callback.__doc__.splitlines()[0]}" for name, info in commands.items() if name != "diff"]
    return "\n".join(["\b", "Other commands, each with its own --help:", *lines])


def _invoke_command(command: Any, program_name: str, arguments: list[str]) -> int:
    from typer import Exit

    try:
        with command.make_context(program_name, arguments, help_option_names=["-h", "--help"]) as context:
            return int(command.invoke(context))
    except Exit as exit_request:
        return exit_request.exit_code
    except Exception as error:
        if hasattr(error, "format_message"):  # This detects a usage error, whose base class typer does not export.
            message = error.format_message().rstrip(".")
            hint = next((hint for pattern, hint in _USAGE_HINTS.items() if re.search(pattern, message)), "")
            raise SassdiffError(f"{message}. {hint}See `{program_name} --help`.") from error
        raise


def _remove_stale_output_files(arguments: list[str]) -> None:
    """Remove the reports that `--output` names in `arguments`, before parsing, as a usage error also fails the run."""
    files = [value for option, value in pairwise(arguments) if option in ("-o", "--output")]
    files += [match[1] for argument in arguments if (match := re.fullmatch("(?:--output=|-o)(.+)", argument))]
    if files:
        from sassdiff.cli.output import remove_stale_reports

        remove_stale_reports(files)


def _reject_ambiguous_command(name: str, arguments: list[str]) -> None:
    """Raise `SassdiffError` if the command `name` is also a git revision, and `arguments` do not resolve the ambiguity.

    Running the `demo` command when the user meant the branch `demo` would exit 0, which looks like a pass.
    """
    if (
        name in ("compare", "report")
        or {"-h", "--help"} & set(arguments)
        or (arguments and not arguments[0].startswith("-"))
    ):
        return
    from sassdiff.vcs.git import run_git

    if (
        shutil.which("git")
        and not run_git(Path.cwd(), "rev-parse", "--verify", "--quiet", name, check=False).returncode
    ):
        raise SassdiffError(
            f"'{name}' is both a command and a revision here. "
            f"For the revision, run `sassdiff diff {name}`; for the command, end the line with `--`."
        )
