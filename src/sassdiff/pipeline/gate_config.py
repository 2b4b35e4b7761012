"""Takes the gate configuration of a range from its base, so that the range cannot waive or exclude its own change."""

from dataclasses import dataclass

from msgspec.structs import replace

from sassdiff.builder.sides import Side
from sassdiff.model.config import Config


@dataclass(frozen=True)
class GateConfig:
    config: Config  # The source of the waivers, budgets and kernel patterns.
    covers_default_targets: bool = False  # Whether they supplement the targets of a configuration that the range adds.
    notes: tuple[str, ...] = ()


def resolve_gate_config(base: Side, head: Side) -> GateConfig:
    if not base.uses_fallback_config or head.uses_fallback_config:
        return GateConfig(base.config)
    config = replace(base.config, kernels=(), ignore=(), allow=(), budget=(), fail_on="change", launch=())
    notes = []
    if config != base.config:
        notes.append(
            f"{base.revision.name} has no configuration, so the waivers, budgets and kernel patterns that the change "
            "adds do not apply to this comparison. To apply them, name the file with --config."
        )
    return GateConfig(config, _is_config_committed(head), tuple(notes))


def _is_config_committed(side: Side) -> bool:
    """Return whether the configuration of `side` is committed.

    A configuration that exists only in the working tree is the user's explicit choice of what to build.
    """
    if not side.revision.is_working_tree:
        return True
    if any(path.rpartition("/")[2] == "sassdiff.toml" for path in side.tree.committed_paths):
        return True
    git_arguments = ("grep", "-l", "-F", "tool.sassdiff", side.revision.commit, "--", "*pyproject.toml")
    return bool(side.tree.repository.query_git(*git_arguments))
