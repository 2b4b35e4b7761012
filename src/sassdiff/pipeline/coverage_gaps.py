"""Reports changes that can alter the shipped code in ways that the targets do not cover."""

from collections.abc import Iterator

from msgspec.structs import replace

from sassdiff.builder import build_scripts
from sassdiff.builder.jobs import PythonKernels
from sassdiff.builder.kinds import get_target_specs, runs_default_makefile
from sassdiff.builder.plan import PlannedUnit, get_input_paths
from sassdiff.builder.sides import Side
from sassdiff.gate.policy import is_gated
from sassdiff.model.config import CmakeSpec, DatabaseSpec, NvccSpec
from sassdiff.model.errors import join_truncated
from sassdiff.model.result import Policy, Report

_MAKE_GOAL_HINT = "Run `sassdiff init`, and make `run` build every file to be compared."
_SCRIPT_TARGET_EXAMPLE = '[[target]]\nkind = "script"\nrun = "-m pytest tests"  # Or a short script that calls it.'


def add_coverage_gaps(
    report: Report, base: Side, head: Side, changed_paths: list[str], units: list[PlannedUnit]
) -> Report:
    """Return `report` with errors and notes for the changes in `changed_paths` that `units` do not cover."""
    errors, notes = [], []
    unexecuted_scripts = _find_unexecuted_build_scripts(base, head, changed_paths)
    if runs_default_makefile(head):
        if report.passed:
            errors += _find_scripts_outside_default_goal(head, unexecuted_scripts, units)
    elif unexecuted_scripts:
        hint = f"Add to sassdiff.toml:\n[[target]]\n{build_scripts.suggest_target_table(unexecuted_scripts[0])}"
        if not head.config.target:
            errors.append(f"{unexecuted_scripts[0]} changed and may set CUDA flags, but was not run. {hint}")
        else:
            notes.append(
                f'{unexecuted_scripts[0]} changed, and no target runs it. A target of kind "build" uses its real flags.'
            )
    if report.passed and not errors:
        errors += _find_opaque_changes(base, head) or _find_guessed_flags(head, changed_paths, units)
    report = replace(report, errors=(*report.errors, *errors), notes=(*report.notes, *notes))
    compiled_kernels = [kernels for unit in units if (job := unit.jobs[-1]) and (kernels := job.get_python_kernels())]
    if compiled_kernels and (python_paths := [path for path in changed_paths if path.endswith(".py")]):
        return _add_python_gaps(report, base, head, python_paths, compiled_kernels)
    return report


def _add_python_gaps(
    report: Report, base: Side, head: Side, edited_paths: list[str], compiled_kernels: list[PythonKernels]
) -> Report:
    from sassdiff.builder.kinds.jit.definition_graph import DefinitionGraph
    from sassdiff.builder.kinds.jit.launch_coverage import (
        find_mock_dependent_edits,
        find_unlaunched_kernels,
        iter_changed_launchers,
    )

    interpreters = [kernels.interpreter for kernels in compiled_kernels if kernels.interpreter]
    base_code, head_code = DefinitionGraph(base.tree, interpreters), DefinitionGraph(head.tree, interpreters)
    errors: list[str] = []
    unlaunched = []
    if not any(kernels.is_script for kernels in compiled_kernels):
        errors += _describe_stale_specializations(dict(iter_changed_launchers(base_code, head_code, compiled_kernels)))
    elif not any(unit.error for unit in report.units):
        unlaunched = (
            []
            if head.session.options.targets
            else find_unlaunched_kernels(base_code, head_code, edited_paths, compiled_kernels)
        )
        if report.passed:
            errors += _describe_mock_dependences(
                find_mock_dependent_edits(base_code, head_code, edited_paths, compiled_kernels), report.policy
            )
    invalid_paths = sorted(
        path for path in head_code.invalid_paths.intersection(edited_paths) if head_code.is_production_file(path)
    )
    if invalid_paths and report.passed:
        errors.append(
            f"{invalid_paths[0]} changed, and neither sassdiff's Python nor the target's can parse it, so the kernels "
            "that it affects are unknown. Correct its syntax, or set `python` to an interpreter that accepts it."
        )
    return replace(report, errors=(*report.errors, *errors), unlaunched_kernels=tuple(unlaunched))


def _describe_mock_dependences(edits: dict[str, str], policy: Policy) -> list[str]:
    names = [name for name in sorted(edits) if is_gated(name, policy)]
    names_text = join_truncated(names)
    return [
        f"The host code that launches {names_text} changed ({edits[name]}), and its launches may depend on kernel "
        "outputs or on a failed assertion, so a GPU may run others. Launch each case in a script that reads no "
        "result, or name those kernels in `ignore`."
        for name in names[:1]
    ]


def _find_opaque_changes(base: Side, head: Side) -> list[str]:
    return sorted({opaque_input.message for opaque_input in base.opaque_inputs ^ head.opaque_inputs})[:1]


def _find_unbuilt_units(units: list[PlannedUnit]) -> list[PlannedUnit]:
    """Return the fallback units of the files that the Makefile's default goal neither compiles nor includes."""
    read_paths = get_input_paths(unit for unit in units if not unit.is_excluded)
    return [unit for unit in units if unit.is_excluded and unit.present_jobs[0].source not in read_paths]


def _find_scripts_outside_default_goal(head: Side, scripts: list[str], units: list[PlannedUnit]) -> list[str]:
    """Return an error if one of `scripts` may set CUDA flags for a file, or in a step, that `make` does not reach.

    `scripts` are the changed build scripts that may set CUDA flags.
    """
    if scripts and (unbuilt_units := _find_unbuilt_units(units)):
        return [
            f"{scripts[0]} changed, and `make` does not build {unbuilt_units[0].present_jobs[0].source}. "
            f"{_MAKE_GOAL_HINT}"
        ]
    for script in scripts:
        if not build_scripts.is_used_by_make(head.tree.root, script, head.tree.files):
            return [f"{script} changed and may set CUDA flags, but `make` does not run it. {_MAKE_GOAL_HINT}"]
    return []


def _find_guessed_flags(head: Side, changed_paths: list[str], units: list[PlannedUnit]) -> list[str]:
    """Return an error if an affected file was compiled without the flags of its build, which invalidates a pass."""
    specs = head.config.target
    if specs and not any(isinstance(spec, DatabaseSpec) for spec in specs):
        return []
    candidates = [unit for unit in units if not unit.is_excluded]
    candidates += _find_unbuilt_units(units) if runs_default_makefile(head) else []
    jobs = (job for unit in candidates if (job := unit.jobs[-1]) and job.has_guessed_flags)
    affected_sources = {
        job.source
        for job in jobs
        if (input_files := job.get_input_files()) and not input_files.in_tree.isdisjoint(changed_paths)
    }
    for source in sorted(affected_sources - head.tree.injected_files.keys()):
        if script := build_scripts.find_build_script(head.tree.root, source, head.tree.files):
            if head.session.options.targets:
                hint = "Pass them with --flags, or use those of another file with --like."
            elif runs_default_makefile(head):
                hint = _MAKE_GOAL_HINT
            else:
                hint = (
                    "Run `sassdiff init`, or add to sassdiff.toml:\n"
                    f"[[target]]\n{build_scripts.suggest_target_table(script)}"
                )
            return [
                f"{source} was compiled without the flags that {script} may give it, so a change may be hidden. {hint}"
            ]
    return []


def _describe_stale_specializations(launch_sites: dict[str, str]) -> Iterator[str]:
    for kernel, launch_site in list(launch_sites.items())[:1]:
        suffix = f" (and {len(launch_sites) - 1} more)" if len(launch_sites) > 1 else ""
        yield (
            f"The host code that launches {kernel}{suffix} changed ({launch_site}), so what it launches is unknown. "
            "Set `fixed = true` in its target if the configured specializations still apply, or add:\n"
            f"{_SCRIPT_TARGET_EXAMPLE}"
        )


def _find_unexecuted_build_scripts(base: Side, head: Side, changed_paths: list[str]) -> list[str]:
    """Return the build scripts in `changed_paths` that may set CUDA flags, unless the targets define the build.

    The result is also empty for --target with a probe or with --flags, because the user chose those flags explicitly.
    """
    options, scripts = head.session.options, list(filter(build_scripts.may_be_build_script, changed_paths))
    if not scripts or (options.targets and (options.flags or head.tree.injected_files)):
        return []
    specs = get_target_specs(head)
    if not all(isinstance(spec, NvccSpec) for spec in specs) and (head.config.target or options.run):
        return []
    if any(isinstance(spec, CmakeSpec) for spec in specs):
        scripts = [path for path in scripts if not build_scripts.is_cmake_script(path)]
    return [path for path in scripts if _may_change_cuda_flags(base, head, path)]


def _may_change_cuda_flags(base: Side, head: Side, path: str) -> bool:
    base_path, head_path = (side.tree.root / path for side in (base, head))
    differs = build_scripts.read_code_lines(base_path) != build_scripts.read_code_lines(head_path)
    return differs and any(
        build_scripts.may_set_cuda_flags(side.tree.root, path, side.tree.files) for side in (base, head)
    )
