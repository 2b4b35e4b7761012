"""Declares each option once. A command lists the option groups that it accepts, and receives them as objects."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from typer import Option


class _OptionSpec(NamedTuple):
    type: Any
    flags: tuple[str, ...]
    metavar: str | None
    help: str


def _declare_option(flags: str, metavar: str, help: str, type: Any = str) -> _OptionSpec:
    return _OptionSpec(type | None, tuple(flags.split()), metavar, help)


def _declare_repeatable(flags: str, metavar: str, help: str) -> _OptionSpec:
    return _OptionSpec(list[str] | None, tuple(flags.split()), metavar, f"{help} Repeatable.")


def _declare_flag(flag: str, help: str) -> _OptionSpec:
    return _OptionSpec(bool, (flag,), None, help)


type OptionGroup = dict[str, _OptionSpec]
TOOLKIT_OPTIONS: OptionGroup = {
    "toolkit": _declare_option("--toolkit", "DIR|VERSION|bundled", "The CUDA toolkit."),
    "flags": _declare_option("--flags", "FLAGS", "Compiler flags to append."),
    "config": _declare_option("--config", "FILE", "A configuration for both sides.", Path),
    "verbose": _declare_flag("--verbose", "Show each command that is run, and why the cache missed."),
}
TARGET_OPTIONS: OptionGroup = TOOLKIT_OPTIONS | {
    "targets": _declare_repeatable("--target -t", "PATH|GLOB|NAME", "A known target, a new file or a probe."),
    "run": _declare_repeatable("--run", "SCRIPT", "Compare what this Python script, or '-m MODULE', launches."),
    "python": _declare_option("--python", "PROGRAM", "The interpreter for Python targets."),
    "archs": _declare_repeatable("--arch -a", "ARCH", "Such as sm_90, or a comma-separated list."),
    "like": _declare_option("--like", "TARGET", "Give new files and probes this target's flags."),
    "preset": _declare_option("--preset", "NAME", "A CMake configure preset."),
    "jobs": _declare_option("--jobs -j", "N", "Parallel compiler jobs. Default: the usable cores.", int),
    "scheduler": _declare_option("--scheduler", "ADDRESS", "Compile on this Dask cluster."),
    "timeout": _declare_option("--timeout", "SECONDS", "Timeout for each tool run. Default: 3600.", float),
    "no_cache": _declare_flag("--no-cache", "Neither read nor write the cache."),
}
COMPARISON_OPTIONS: OptionGroup = TARGET_OPTIONS | {
    "base_flags": _declare_option("--base-flags", "FLAGS", "Flags to append for the base only."),
    "head_flags": _declare_option("--head-flags", "FLAGS", "Flags to append for the head only."),
    "base_toolkit": _declare_option("--base-toolkit", "TOOLKIT", "The toolkit for the base."),
    "head_toolkit": _declare_option("--head-toolkit", "TOOLKIT", "The toolkit for the head."),
    "kernels": _declare_repeatable("--kernel -k", "PATTERN", "Only these kernels."),
    "ignore": _declare_repeatable("--ignore", "PATTERN", "Show these kernels, but let them pass."),
    "strict": _declare_flag("--strict", "Also fail on differences proven equivalent."),
    "allow": _declare_repeatable("--allow", "REASON", "Let a reason, 'added', 'removed' or 'uncovered' pass."),
    "fail_on": _declare_option(
        "--fail-on", "change|risk", "With risk, negligible and faster changes pass.", Literal["change", "risk"]
    ),
    "require_coverage": _declare_flag("--require-coverage", "Fail if an edited device line is in no compared kernel."),
    "deny": _declare_repeatable("--deny", "CAUSE", "Fail a kernel that regressed by this cause, such as spill."),
    "block_size": _declare_option("--block-size", "N", "Threads per block, if not otherwise known.", int),
    "all": _declare_flag("--all", "Compile and measure everything, changed or not."),
    "lines": _declare_option(
        "--lines", "examples|all|none", "Which hunks get source lines.", Literal["examples", "all", "none"]
    ),
    "whole_diffs": _declare_flag("--whole-diffs", "Keep full diffs in the result. HTML output implies it."),
}
SHARD_OPTIONS: OptionGroup = {"shard": _declare_option("--shard", "I/N", "Process only this shard of the units.")}
OUTPUT_OPTIONS: OptionGroup = {
    "format": _declare_option(
        "--format -f", "FORMAT", "For standard output: text, markdown, html, json, csv or sarif."
    ),
    "output": _declare_repeatable("--output -o", "FILE", "Also write a report; the suffix selects the format."),
    "exit_zero": _declare_flag("--exit-zero", "Exit 0, not 1, when the code changed."),
}


def select_options(group: OptionGroup, *names: str) -> OptionGroup:
    return {name: group[name] for name in names}


def exclude_options(group: OptionGroup, *names: str) -> OptionGroup:
    return {name: spec for name, spec in group.items() if name not in names}


def add_options(group: OptionGroup) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Return a decorator that replaces the `options` and `output` parameters of a command with command-line options.

    The command receives the values of `group` as `options`, and the values of `OUTPUT_OPTIONS` as `output`.
    """

    def decorate_command(command: Callable[..., int]) -> Callable[..., int]:
        command_parameters = inspect.signature(command).parameters
        specs = group | (OUTPUT_OPTIONS if "output" in command_parameters else {})

        @functools.wraps(command)
        def invoke_command(**arguments: Any) -> int:
            from sassdiff.cli.output import Output, enable_verbose_logging
            from sassdiff.model.options import Options

            values = {name: value for name in specs if (value := arguments.pop(name)) is not None}
            if values.pop("verbose", False):
                enable_verbose_logging()
            if "output" in command_parameters:
                format, files = values.pop("format", "text"), values.pop("output", [])
                arguments["output"] = Output(
                    format, files, values.pop("exit_zero"), input_paths=arguments.get("results", ())
                )
                if arguments["output"].needs_all_source_lines:
                    values.setdefault("lines", "all")
                if arguments["output"].includes_html:
                    values["whole_diffs"] = True
            if "options" in command_parameters:
                arguments["options"] = Options(
                    **{name: values[name] for name in values if name in group or name == "whole_diffs"}
                )
            return command(**arguments)

        option_parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if spec.type is bool else None,
                annotation=Annotated[spec.type, Option(*spec.flags, metavar=spec.metavar, help=spec.help)],
            )
            for name, spec in specs.items()
        ]
        parameters = [
            parameter for name, parameter in command_parameters.items() if name not in ("options", "output")
        ] + option_parameters
        invoke_command.__dict__["__signature__"] = inspect.Signature(parameters)
        invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return invoke_command

    return decorate_command
