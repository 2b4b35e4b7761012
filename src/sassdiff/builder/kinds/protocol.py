"""Defines the interface between the planner and a target kind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from sassdiff.builder.jobs import Batch, Job
from sassdiff.builder.sides import Side
from sassdiff.builder.target_patterns import TargetPattern
from sassdiff.model.config import TargetSpec


class Kind[Spec: TargetSpec](ABC):
    """The implementation of one `[[target]]` table. A subclass must override only `plan_jobs`."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @abstractmethod
    def plan_jobs(self, side: Side) -> list[Job] | Batch:
        """Return a job for each source and architecture of `side`. A BuildError fails only this target."""

    def prepare_trees(self, sides: list[Side]) -> Spec:
        """Inject the missing files that the target needs into the trees of `sides`.

        Return the spec, with its paths pointing to the injected copies.
        """
        return self.spec

    @property
    def label(self) -> str:
        """The target's name in a report if it fails before it has units."""
        return self.spec.name or str(self.spec.__struct_config__.tag)

    def may_match_patterns(self, patterns: Sequence[TargetPattern], side: Side) -> bool:
        """Return False if planning, which can be slow, cannot produce a target that the --target `patterns` match."""
        return True

    def can_ignore_failure(self, side: Side) -> bool:
        """Return whether the files that --target names can be compiled even if planning this target fails."""
        return False

    def validate_file_patterns(self, sides: list[Side], jobs: list[Job]) -> None:
        """Raise an error if a pattern of the spec matches on none of `sides`. A new file matches on only one side."""
        return
