"""Matches the loops of the base and the head by their total operation counts, which unrolling preserves."""

from collections import Counter
from typing import NamedTuple

from sassdiff.analysis.hot_loops import HotLoop
from sassdiff.model.result import Loop

_MIN_SIMILARITY = 0.3
_MAX_UNROLL_FACTOR = 100
_MIN_ITERATION_RATIO = 1.4  # Rounding at the end of a loop produces smaller ratios.


class LoopPair(NamedTuple):
    base: HotLoop | None
    head: HotLoop | None

    @property
    def sides(self) -> list[HotLoop]:
        return [loop for loop in self if loop]

    @property
    def has_runtime_bound(self) -> bool:
        return any(loop.has_run_time_bound for loop in self.sides)

    @property
    def source_iterations(self) -> float:
        """Return the iteration count of the source loop, which the less unrolled side estimates best."""
        return max(self.sides, key=lambda loop: loop.iteration_count).source_iteration_count

    @property
    def iteration_ratio(self) -> float | None:
        """Return the head's iterations per loop entry divided by the base's, or None unless the two differ."""
        if not self.base or not self.head:
            return None
        ratio = (self.head.iteration_count / self.head.entry_count) / (
            self.base.iteration_count / self.base.entry_count
        )
        return ratio if max(ratio, 1 / ratio) >= _MIN_ITERATION_RATIO else None

    @property
    def may_differ_in_workload(self) -> bool:
        """Return whether the run-time trip counts may differ for a reason other than unrolling."""
        if not self.base or not self.head or not self.has_runtime_bound:
            return False
        if not self.base.invocation.has_known_trip_count or not self.head.invocation.has_known_trip_count:
            return (
                self.base.invocation.has_known_trip_count != self.head.invocation.has_known_trip_count
                or self._are_all_operation_counts_scaled()
            )
        ratio = self.iteration_ratio
        return ratio is not None and (max(ratio, 1 / ratio) > _MAX_UNROLL_FACTOR or self._have_similar_bodies())

    def _are_all_operation_counts_scaled(self) -> bool:
        """Return whether the count of every opcode changed by a significant factor, which suggests unrolling."""
        base, head = self.sides
        ratios = [head.work_counts[opcode] / count for opcode, count in base.work_counts.items()]
        return len(ratios) > 1 and all(ratio and not _are_close(ratio, 1) for ratio in ratios)

    def _have_similar_bodies(self) -> bool:
        base, head = self.sides
        base_metrics, head_metrics = (
            [
                *loop.body_size,
                *(loop.work_counts[opcode] / loop.iteration_count for opcode in base.work_counts | head.work_counts),
            ]
            for loop in (base, head)
        )
        return all(map(_are_close, base_metrics, head_metrics))

    def build_result(self) -> Loop:
        trip_counts_differ = self.may_differ_in_workload or self.differs_only_in_trip_count
        base, head = (
            loop.measure_iteration(loop.source_iteration_count if trip_counts_differ else self.source_iterations)
            if loop
            else None
            for loop in self
        )
        loop = self.sides[-1]
        trip_count = (
            None
            if self.has_runtime_bound
            else round(
                loop.source_iteration_count / loop.entry_count
                if trip_counts_differ
                else self.source_iterations / loop.entry_count
            )
        )
        return Loop(depth=len(loop.enclosing_loops) + 1, iterations=trip_count, base=base, head=head)

    @property
    def differs_only_in_trip_count(self) -> bool:
        return self.iteration_ratio is not None and self._have_similar_bodies()


def _are_close(first: float, second: float) -> bool:
    return max(first, second) <= _MIN_ITERATION_RATIO * min(first, second)


def match_loops(base_loops: list[HotLoop], head_loops: list[HotLoop]) -> list[LoopPair]:
    candidates = [
        (
            _compute_loop_similarity(base, head) - abs(base_index / len(base_loops) - head_index / len(head_loops)) / 4,
            base_index,
            head_index,
        )
        for base_index, base in enumerate(base_loops)
        for head_index, head in enumerate(head_loops)
    ]
    base_by_head: dict[int, int] = {}
    for similarity, base_index, head_index in sorted(candidates, reverse=True):
        if similarity >= _MIN_SIMILARITY and head_index not in base_by_head and base_index not in base_by_head.values():
            base_by_head[head_index] = base_index
    pairs = [
        LoopPair(base_loops[base_by_head[head_index]] if head_index in base_by_head else None, head)
        for head_index, head in enumerate(head_loops)
    ]
    return pairs + [
        LoopPair(base, None) for base_index, base in enumerate(base_loops) if base_index not in base_by_head.values()
    ]


def _compute_loop_similarity(base: HotLoop, head: HotLoop) -> float:
    """Return the similarity of `base` and `head`, from 0 to 1.

    Two loops with run-time bounds are similar even if their operations are not.
    """
    if base.has_run_time_bound != head.has_run_time_bound:
        return 0.5 * compute_jaccard_index(base.work_counts, head.work_counts)
    bound_score = 0.0
    if base.has_run_time_bound and _count_enclosing_runtime_loops(base) == _count_enclosing_runtime_loops(head):
        bound_score = 0.5 if base.invocation.bound_dependence_mask == head.invocation.bound_dependence_mask else 0.4
    elif len(base.enclosing_loops) == len(head.enclosing_loops):
        bound_score = 0.35 if base.iteration_count == head.iteration_count else 0.1
    return bound_score + 0.5 * max(
        compute_jaccard_index(base.work_counts, head.work_counts),
        0.8 * compute_jaccard_index(_count_body_operations(base), _count_body_operations(head)),
    )


def _count_body_operations(loop: HotLoop) -> Counter[str]:
    return Counter({opcode: round(count / loop.iteration_count) for opcode, count in loop.work_counts.items()})


def _count_enclosing_runtime_loops(loop: HotLoop) -> int:
    return sum(bool(outer_loop.bound_dependence_mask) for outer_loop in loop.enclosing_loops)


def compute_jaccard_index(first: Counter[str], second: Counter[str]) -> float:
    return (first & second).total() / (first | second).total() if first or second else 1
