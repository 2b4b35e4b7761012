"""Defines one side of a comparison: its source tree, and the configuration, toolkit and flags that it builds with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sassdiff.builder.arguments import split_flags
from sassdiff.builder.flags import resolve_flag_paths, split_flag_entries
from sassdiff.model.arch import format_arch, get_arch_sort_key, parse_archs, select_arch_per_generation
from sassdiff.model.config import Config, TargetSpec, find_config, read_config
from sassdiff.model.errors import SassdiffError
from sassdiff.runtime.session import Session
from sassdiff.toolkit.discovery import Toolkit, find_toolkit
from sassdiff.vcs.git import Repository, get_child_environment
from sassdiff.vcs.revisions import Revision
from sassdiff.vcs.source_trees import SourceTree, open_trees

_SEARCH_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "PYTHONPATH", "CMAKE_PREFIX_PATH")


class OpaqueInput(NamedTuple):
    """An input that affects the shipped code but no unit. If the sides differ in one, the comparison cannot pass."""

    message: str
    value: str


@dataclass(frozen=True, eq=False)
class Side:
    role: str  # Either "base" or "head".
    revision: Revision
    tree: SourceTree
    config: Config
    uses_fallback_config: bool  # If true, the revision has no configuration of its own.
    toolkit: Toolkit
    extra_flags: tuple[str, ...]  # The flags from the command line.
    session: Session
    opaque_inputs: set[OpaqueInput] = field(default_factory=set)  # Planning populates this set.
    additional_archs: set[int] = field(default_factory=set)  # Numbers that an edited `#if` adds to the defaults.

    @property
    def has_user_flags(self) -> bool:
        """Whether the user specified the flags for compiling a file that no build covers."""
        return bool(self.session.options.flags or self.config.flags)

    def get_requested_archs(self, spec: TargetSpec) -> tuple[str, ...]:
        return parse_archs(self.session.options.archs) or parse_archs(spec.archs) or parse_archs(self.config.archs)

    def get_default_archs(self) -> tuple[str, ...]:
        """Return one supported architecture per generation, and those of `additional_archs`."""
        archs = {*select_arch_per_generation(self.get_supported_archs()), *map(format_arch, self.additional_archs)}
        return tuple(sorted(archs, key=get_arch_sort_key))

    def get_supported_archs(self) -> set[str]:
        """Return the architectures that every toolkit of the run supports.

        A generation that only one toolkit supports is therefore not reported as a change.
        """
        options, cwd = self.session.options, self.session.cwd
        toolkits = [
            find_toolkit(name, cwd, self.session) for name in (options.base_toolkit, options.head_toolkit) if name
        ]
        if len(toolkits) == 1:
            toolkits.append(find_toolkit(options.toolkit, cwd, self.session))
        return set.intersection(*(set(toolkit.supported_archs) for toolkit in (self.toolkit, *toolkits)))

    def resolve_flags(self, target_flags: tuple[str, ...]) -> list[str]:
        """Return the configuration's flags, `target_flags` and the command line's flags, with paths into this tree."""
        return resolve_flag_paths([*split_flag_entries(self.config.flags + target_flags), *self.extra_flags], self.tree)

    def get_environment(self, overrides: dict[str, str] | None = None) -> dict[str, str]:
        env = get_child_environment() | {
            name: self.tree.remap_paths(value) for name, value in (overrides or {}).items()
        }
        env |= {name: self.tree.remap_paths(env[name]) for name in _SEARCH_PATH_VARIABLES if name in env}
        env.setdefault("SOURCE_DATE_EPOCH", "0")  # Otherwise __TIME__ would differ between the sides.
        return env


@contextmanager
def open_sides(session: Session, repository: Repository, revisions: dict[str, Revision]) -> Iterator[list[Side]]:
    """Yield a side for each entry of `revisions`, whose keys are roles and whose last entry is the head."""
    options = session.options
    with open_trees(session, repository, list(revisions.values())) as trees:
        _validate_submodules(trees)
        configs = _load_configs(session, repository, trees, list(revisions))
        sides = []
        for (role, revision), tree, (config, is_fallback) in zip(revisions.items(), trees, configs, strict=True):
            tree.inject_carried_files(config.carry)
            side_toolkit, side_flags = (
                (options.base_toolkit, options.base_flags)
                if role == "base"
                else (options.head_toolkit, options.head_flags)
            )
            if requested_toolkit := side_toolkit or options.toolkit:
                toolkit = find_toolkit(requested_toolkit, session.cwd, session)
            else:
                toolkit = find_toolkit(config.toolkit, repository.root if config.toolkit else session.cwd, session)
            flags = (*split_flags(options.flags), *split_flags(side_flags))
            sides.append(Side(role, revision, tree, config, is_fallback, toolkit, flags, session))
        yield sides


def _load_configs(
    session: Session, repository: Repository, trees: list[SourceTree], roles: list[str]
) -> list[tuple[Config, bool]]:
    """Return the configuration for each of `trees`, and whether it is a fallback because the tree has none."""
    if session.options.config:
        return [(read_config(session.cwd / session.options.config), False)] * len(trees)
    is_in_checkout = session.cwd.is_relative_to(repository.root) and not repository.is_bare
    start_directory = Path(os.path.relpath(session.cwd, repository.root) if is_in_checkout else ".")
    configs = []
    for tree, role in zip(trees, roles, strict=True):
        try:
            configs.append(find_config(tree.root / start_directory, tree.root))
        except SassdiffError as error:
            raise SassdiffError(f"In the {role}: {error} --config FILE overrides both sides.") from error
    fallback = configs[-1] or find_config(repository.root / start_directory, repository.root) or Config()
    return [(config or fallback, not config) for config in configs]


def _validate_submodules(trees: list[SourceTree]) -> None:
    """Raise an error if `trees` differ in their missing submodules.

    A submodule that is missing at the same commit on both sides cannot make them differ.
    """
    for path, commit in trees[0].missing_submodules.items() ^ trees[-1].missing_submodules.items():
        raise SassdiffError(
            f"The submodule {path} is not available at commit {commit[:10]}, and it differs between the sides. "
            f"Run `git submodule update --init --recursive`, and `git fetch` in {path}."
        )
