"""Defines the state of the threads on one control-flow path, and how paths split and merge."""

from dataclasses import dataclass
from enum import IntEnum
from functools import reduce

import numpy as np
from msgspec import Struct

from sassdiff.analysis.simulation.access_patterns import LaneMask
from sassdiff.analysis.simulation.values import DATA, DIVERGENT_DATA, Comparison, Registers, Value, get_first_lane
from sassdiff.sass.integer_semantics import Number, select_value


class Likelihood(IntEnum):
    UNREACHED = 0  # Only other arguments, blocks or iterations than the simulated ones reach the code.
    DATA_DEPENDENT = 1
    CERTAIN = 2


@dataclass(slots=True)
class PathState:
    registers: Registers
    lanes: LaneMask
    # It is halved at each data-dependent branch, and only serves to detect when the two paths have reconverged.
    probability: float = 1
    follows_samples: bool = True  # Whether the sample values for loaded data select this path.
    control_dependence_mask: int = 0  # What the data-dependent branches on this path depend on.

    @property
    def likelihood(self) -> Likelihood:
        if self.probability >= 1:
            return Likelihood.CERTAIN
        return Likelihood.DATA_DEPENDENT if self.probability else Likelihood.UNREACHED

    def copy(self) -> "PathState":
        return PathState(
            dict(self.registers), self.lanes, self.probability, self.follows_samples, self.control_dependence_mask
        )


class Edge(Struct, gc=False):
    target: int  # The index of a basic block.
    path: PathState
    comparisons: tuple[Comparison, ...] = ()  # Those of the branch condition; only set on an exit edge.
    is_data_dependent: bool = False  # Whether it is an exit edge that may be taken, depending on data.


def split_path(path: PathState, condition: Value) -> tuple[PathState, PathState]:
    """Return the path on which `condition` is true, and the path on which it is false. The second is `path` itself."""
    branches = path.copy(), path
    predicate = condition.concrete
    if condition.dependence_mask & DATA:
        for branch, expected in zip(branches, (1, 0), strict=True):
            branch.probability /= 2
            branch.control_dependence_mask |= condition.dependence_mask & (DATA | DIVERGENT_DATA)
            branch.follows_samples &= get_first_lane(predicate) == expected
    elif isinstance(predicate, int):
        branches[predicate].probability = 0
    else:
        for branch, lanes in zip(branches, (path.lanes & (predicate != 0), path.lanes & (predicate == 0)), strict=True):
            if lanes.any():
                branch.lanes = lanes
            else:
                branch.probability = 0
    return branches


def merge_paths(paths: list[PathState]) -> PathState:
    return reduce(_merge_path_pair, paths)


def _merge_path_pair(first: PathState, second: PathState) -> PathState:
    """Merge the two paths in place into the preferred one, and return it.

    A reachable path is preferred, and then one that follows the sample values.
    """
    if (second.probability > 0, second.follows_samples) > (first.probability > 0, first.follows_samples):
        first, second = second, first
    if not second.probability:
        return first
    lanes_overlap = first.lanes is second.lanes or (first.lanes & second.lanes).any()
    control_mask = first.control_dependence_mask | second.control_dependence_mask
    for location, incoming in second.registers.items():
        current = first.registers.setdefault(location, incoming)
        if current is not incoming:
            first.registers[location] = (
                _merge_values(current, incoming, control_mask)
                if lanes_overlap
                else select_by_lane(first.lanes, current, incoming)
            )
    first.probability = (
        min(1, first.probability + second.probability) if lanes_overlap else max(first.probability, second.probability)
    )
    first.control_dependence_mask = control_mask if first.probability < 1 else 0
    if first.lanes is not second.lanes:
        first.lanes = first.lanes | second.lanes
    return first


def _merge_values(current: Value, incoming: Value, control_mask: int) -> Value:
    """Return `current`, with the dependences of `incoming` and `control_mask` added if the two values can differ."""
    dependence_mask = current.dependence_mask | incoming.dependence_mask
    if not dependence_mask & DATA and np.array_equal(current.concrete, incoming.concrete):
        return current
    return Value(current.concrete, dependence_mask | control_mask, current.comparisons)


def select_by_lane(predicate: Number, if_true: Value, if_false: Value) -> Value:
    concrete = (
        select_value(predicate, if_true.concrete, if_false.concrete)
        if isinstance(predicate, int)
        else np.where(predicate, if_true.concrete, if_false.concrete)
    )
    return Value(concrete, if_true.dependence_mask | if_false.dependence_mask, if_true.comparisons)
