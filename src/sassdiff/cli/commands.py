"""Defines the commands. Each imports its dependencies lazily, so that `--help` and cached runs start quickly."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

import sassdiff
from sassdiff.cli.options import (
    COMPARISON_OPTIONS,
    SHARD_OPTIONS,
    TARGET_OPTIONS,
    TOOLKIT_OPTIONS,
    add_options,
    exclude_options,
    select_options,
)

if TYPE_CHECKING:
    from sassdiff.cli.output import Output
    from sassdiff.model.options import Options

app = Typer()
RangeArgument = Annotated[
    str | None, Argument(metavar="[RANGE]", help="A..B, A...B, or A against the working tree. Default: HEAD.")
]


def _run_with_progress(function: Any, *arguments: object) -> Any:
    from sassdiff.cli.output import open_progress

    with open_progress() as progress:
        return function(*arguments, progress=progress)


@app.command()
@add_options(COMPARISON_OPTIONS | SHARD_OPTIONS)
def diff(revisions: RangeArgument = None, *, options: "Options", output: "Output") -> int:
    """Did the GPU machine code change, in which kernels, and how?

    \b
      sassdiff main..HEAD    the two tips
      sassdiff main...HEAD   the merge base with HEAD
      sassdiff [REV]         REV, or HEAD, with the working tree

    Exits 0 if the gate passes, 1 if the code changed, 2 if the comparison could not be completed.
    """
    return output.write_result(_run_with_progress(sassdiff.diff, revisions, options))


@app.command()
@add_options(
    exclude_options(
        COMPARISON_OPTIONS, "flags", "base_flags", "head_flags", "run", "python", "like", "preset", "scheduler"
    )
)
def compare(old: Path, new: Path, *, options: "Options", output: "Output") -> int:
    """Compare two binaries, wheels, directories or snapshots."""
    return output.write_result(_run_with_progress(sassdiff.compare, old, new, options))


@app.command()
@add_options(COMPARISON_OPTIONS)
def log(
    revisions: Annotated[str, Argument(metavar="A..B")],
    first: Annotated[bool, Option("--first", help="Bisect to the first commit that fails against A.")] = False,
    *,
    options: "Options",
    output: "Output",
) -> int:
    """Show which commit of a branch changed what."""
    return output.write_result(_run_with_progress(sassdiff.log, revisions, options, first))


@app.command()
@add_options(COMPARISON_OPTIONS)
def show(
    revisions: Annotated[
        str | None, Argument(metavar="[RANGE | OLD NEW]", help="Revisions, or two built files.")
    ] = None,
    new: Annotated[str | None, Argument(hidden=True, metavar="")] = None,
    ptx: Annotated[bool, Option("--ptx", help="Show PTX, not SASS.")] = False,
    *,
    options: "Options",
    output: "Output",
) -> int:
    """Print the full diffs, or the listings, of the kernels that --kernel selects."""
    return output.write_result(
        _run_with_progress(sassdiff.show, (revisions, new) if new else revisions, options, ptx), show_listings=True
    )


@app.command()
@add_options(TARGET_OPTIONS | select_options(COMPARISON_OPTIONS, "kernels", "block_size", "lines"))
def inspect(
    what: Annotated[str | None, Argument(metavar="[REV | FILE]", help="Default: the working tree.")] = None,
    stalls: Annotated[bool, Option("--stalls", help="Show stall counts and scoreboards in listings.")] = False,
    watch: Annotated[bool, Option("--watch", "-w", help="Rerun at each save; REV is then the base.")] = False,
    *,
    options: "Options",
    output: "Output",
) -> int:
    """Rank one revision's kernels by their findings; with --kernel, show their loops and listings."""
    if not watch:
        return output.write_result(_run_with_progress(sassdiff.inspect, what, options, stalls))
    if output.format not in ("text", "json"):
        raise sassdiff.SassdiffError(f"--watch prints text or JSON. For {output.format}, add --output FILE.")
    with suppress(KeyboardInterrupt):
        for save in sassdiff.watch(what, options, stalls, outputs=output.paths):
            output.write_watch_result(save)
    return 0


@app.command()
@add_options(TARGET_OPTIONS)
def snapshot(
    file: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The snapshot file to write.")],
    revision: Annotated[str | None, Argument(metavar="[REV]", help="Default: the working tree.")] = None,
    *,
    options: "Options",
) -> int:
    """Store a revision's machine code as a baseline for `compare`."""
    from sassdiff.cli.output import print_stderr
    from sassdiff.report.document import format_count

    units = _run_with_progress(sassdiff.snapshot, revision, file, options)
    print_stderr(f"Wrote {format_count(len(units), 'unit')} to {file} ({file.stat().st_size:,} bytes).")
    return 0


@app.command()
@add_options(exclude_options(TARGET_OPTIONS, "scheduler"))
def targets(
    revision: Annotated[str | None, Argument(metavar="[REV]", help="Default: the working tree.")] = None,
    format: Annotated[Literal["text", "json"], Option("--format", "-f")] = "text",
    *,
    options: "Options",
) -> int:
    """List the units that would be built, and their commands."""
    import json

    from sassdiff.cli.output import print_stdout

    units = _run_with_progress(sassdiff.targets, revision, options)
    if format == "json":
        print_stdout(
            json.dumps([{"target": unit.name, "arch": unit.arch, "command": unit.command} for unit in units], indent=1)
        )
    else:
        print_stdout("\n".join(f"{unit.name}  {unit.arch}  {unit.command}" for unit in units))
    return 0


@app.command()
@add_options({})
def report(results: Annotated[list[Path], Argument(metavar="RESULT.json...")], *, output: "Output") -> int:
    """Merge shards, and render a JSON result in any format."""
    return output.write_result(sassdiff.load(*results))


@app.command()
@add_options(select_options(TARGET_OPTIONS, "archs", "preset", "verbose"))
def init(*, options: "Options") -> int:
    """Write a sassdiff.toml for this repository."""
    from sassdiff.cli.output import print_stderr, print_stdout
    from sassdiff.commands.init import init as write_configuration

    path = write_configuration(options)
    print_stdout(path.read_text(encoding="utf-8"))
    print_stderr(f"Wrote {path}. Check it with `sassdiff targets`.")
    return 0


@app.command()
@add_options(TOOLKIT_OPTIONS)
def doctor(*, options: "Options") -> int:
    """Check the tools, and show how to fix any problems."""
    from sassdiff.cli.output import print_stdout
    from sassdiff.commands.doctor import doctor as run_checks

    has_failure = False
    for check in run_checks(options):
        print_stdout(f"{check.state:7}{check.name:15}{check.detail}".replace("\n", "\n" + " " * 22))
        has_failure |= check.state == "broken"
    return 2 if has_failure else 0


@app.command()
def cache(
    action: Annotated[Literal["show", "clear"], Argument(metavar="[show|clear]")] = "show",
    clear: Annotated[bool, Option("--clear", help="The same as the action `clear`.")] = False,
) -> int:
    """Show or clear the cache."""
    from sassdiff.cli.output import print_stdout
    from sassdiff.commands.cache import clear_cache, measure_cache_sizes
    from sassdiff.runtime.cache import CACHE_SUBDIRECTORIES, get_cache_directory, get_max_cache_bytes

    if clear or action == "clear":
        clear_cache()
    print_stdout(f"{get_cache_directory()} (entries are capped at {get_max_cache_bytes() / 2**20:,.0f} MiB)")
    for subdirectory, size in measure_cache_sizes().items():
        print_stdout(f"{size / 2**20:10,.1f} MiB  {subdirectory:10} {CACHE_SUBDIRECTORIES[subdirectory]}")
    return 0


@app.command()
@add_options(select_options(COMPARISON_OPTIONS, "toolkit", "archs", "all", "jobs", "no_cache", "verbose"))
def demo(
    nvrtc: Annotated[bool, Option("--nvrtc", help="Compile with NVRTC, not nvcc.")] = False,
    keep: Annotated[Path | None, Option("--keep", metavar="DIR", help="Keep the repository in this directory.")] = None,
    *,
    options: "Options",
    output: "Output",
) -> int:
    """Run a real CUB case: one rewrite that preserves the machine code, and one that changes it."""
    from sassdiff.cli.output import print_stderr, print_stdout
    from sassdiff.commands.demo import demo as run_cases

    cases = _run_with_progress(run_cases, options, nvrtc, keep)
    for ordinal, (title, result) in enumerate(cases, 1):
        (print_stdout if output.format == "text" else print_stderr)(
            f"\n=== Case {ordinal}: {title} (exit {result.exit_code})\n"
        )
        if ordinal == len(cases):
            output.write_result(result)
        elif output.format == "text":
            output.print_result(result)
    return 2 if any(result.exit_code == 2 for _, result in cases) else 0
