"""Runs the build steps that precede a target's compilations, since they may generate headers."""

import re
from functools import partial
from pathlib import Path

from sassdiff.builder.kinds.cmake.build_files import find_build_tool
from sassdiff.builder.kinds.cmake.code_model import CodeModel
from sassdiff.builder.sides import Side
from sassdiff.model.config import CmakeSpec
from sassdiff.model.errors import BuildError
from sassdiff.model.patterns import match_any_name
from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.runtime.processes import decode_output, run_command


def run_generators(spec: CmakeSpec, side: Side, model: CodeModel, targets: set[str], env: dict[str, str]) -> None:
    """Run the custom targets and commands that `targets` depend on, regardless of timestamps, as the tree is reused."""

    def get_dependencies(name: str) -> list[str]:
        if name not in targets and model.targets[name]["type"] in ("UTILITY", "EXECUTABLE"):
            return []  # Building this target also builds its dependencies.
        return [
            dependency
            for dependency in model.get_dependencies(name)
            if not any(match_any_name(pattern, [dependency]) for pattern in spec.exclude)
        ]

    targets = targets & model.targets.keys()
    prerequisites = sorted(find_reachable_nodes(targets, get_dependencies))
    dependencies = {dependency for name in prerequisites for dependency in get_dependencies(name)}
    utilities = [name for name in prerequisites if name in dependencies and model.targets[name]["type"] == "UTILITY"]
    # CMake lists each custom command of a target as a source that ends in `.rule`.
    rule_targets = [
        name
        for name in prerequisites
        if model.targets[name]["type"] != "UTILITY" and any(path.endswith(".rule") for path in model.get_sources(name))
    ]
    # An executable that a target depends on is a generator, which a custom command or its own POST_BUILD step runs.
    candidates = {dependency for name in rule_targets for dependency in get_dependencies(name)} | (
        dependencies - targets
    )
    executables = sorted(name for name in candidates if model.targets[name]["type"] == "EXECUTABLE")
    if not (names := ", ".join(dict.fromkeys([*utilities, *executables, *rule_targets]))):
        return
    side.session.progress.note(f"Generating files in the {side.role}: {names}")
    try:
        _run_generator_steps(side, model, [*utilities, *executables], rule_targets, env)
    except BuildError as error:
        raise BuildError(
            f"{error}\nThe CUDA targets depend on the custom commands of {names}. "
            "If one of these generates no file that nvcc reads, name it in `exclude`."
        ) from error


def _run_generator_steps(
    side: Side, model: CodeModel, build_targets: list[str], rule_targets: list[str], env: dict[str, str]
) -> None:
    """Build `build_targets`, and run the custom commands of `rule_targets` without compiling their sources."""
    build_directory = model.build_directory
    run_build_tool = partial(
        run_command, cwd=build_directory, env=env, timeout=side.session.options.timeout, description="A generator step"
    )
    build_tool = find_build_tool(build_directory)
    if (build_directory / "build.ninja").exists():
        (build_directory / ".ninja_log").unlink(missing_ok=True)  # Ninja runs any command that is not in its log.
        order_goals = re.findall(
            r"(?m)^(cmake_object_order_depends_target_(\S+)):",
            decode_output(run_build_tool([build_tool, "-t", "targets", "all"]).stdout),
        )
        goals = [goal for goal, name in order_goals if name in rule_targets or name.rpartition("_")[0] in rule_targets]
        run_build_tool([build_tool, *build_targets, *goals])
        return
    jobs_option = f"--jobs={side.session.scheduler.worker_count}"
    for name in build_targets:
        run_build_tool([build_tool, "--always-make", jobs_option, name])
    for name in sorted(rule_targets, key=lambda name: len(find_reachable_nodes([name], model.get_dependencies))):
        directory = Path(model.targets[name]["paths"]["build"], f"CMakeFiles/{name}.dir")
        run_build_tool([build_tool, "--always-make", jobs_option, "-f", directory / "build.make", directory / "depend"])
