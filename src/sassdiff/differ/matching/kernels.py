"""Matches the kernels of one architecture by name, then by contents, then by similarity. See `match_kernels`."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from rapidfuzz.distance import Indel

from sassdiff.differ.matching.name_similarity import NameEncoder, NameIndex, are_names_related, count_common_tokens
from sassdiff.model.mangling import parse_unqualified_name
from sassdiff.normalizer.device_code import TargetEntity
from sassdiff.normalizer.entities import KERNEL
from sassdiff.normalizer.fingerprints import Fingerprinter, get_opcode_bytes

# With more candidates than this on each side, only slices of the name order are compared, to keep the time linear.
MAX_GROUP_SIZE = 200
CODE_WEIGHT = 0.65  # The weight of the code in a similarity score. The name has the remaining weight.
MIN_SIMILARITY = 0.7
MIN_SIMILARITY_WITH_SAME_IDENTIFIER = 0.5
_MAX_SCORED_CANDIDATES = 6


class MatchBasis(Enum):
    """The reason why the two sides of a pair were matched."""

    EVIDENCE = auto()
    HEURISTIC = auto()  # The names are unrelated, and the code is only similar.
    DUPLICATE_REMOVED = auto()  # The head side is also matched in another pair.
    DUPLICATE_ADDED = auto()


class KernelPair(NamedTuple):
    """A kernel, function or variable of the base with its match in the head. A side is None if it has no match."""

    base: TargetEntity | None
    head: TargetEntity | None
    basis: MatchBasis = MatchBasis.EVIDENCE

    @property
    def sides(self) -> list[TargetEntity]:
        return [side for side in (self.base, self.head) if side]

    @property
    def reported_side(self) -> TargetEntity:
        """The side that a report lists the pair under. A kernel that moved is listed under its head target."""
        return self.sides[0] if self.basis == MatchBasis.DUPLICATE_REMOVED else self.sides[-1]


type _Match = tuple[TargetEntity, TargetEntity]
type _MatchFunction = Callable[[list[TargetEntity], list[TargetEntity]], Iterable[_Match]]


def match_kernels(bases: list[TargetEntity], heads: list[TargetEntity], fingerprint: Fingerprinter) -> list[KernelPair]:
    """Return the matches between `bases` and `heads`, followed by a one-sided pair for each unmatched entity."""
    matcher = _KernelMatcher(bases, heads, fingerprint)
    matcher.match_by_name_within_target()
    matcher.match_by_name_across_targets()
    matcher.match_by_contents()
    matcher.match_instantiations_within_target()
    matcher.match_duplicates()
    matcher.match_by_identifier()
    matcher.match_by_similarity()
    return matcher.get_pairs()


class _KernelMatcher:
    """The state of the matching passes. Each pass matches only the candidates that earlier passes left unmatched."""

    def __init__(self, bases: list[TargetEntity], heads: list[TargetEntity], fingerprint: Fingerprinter) -> None:
        self._all_bases, self._all_heads = bases, heads
        self._unmatched_bases, self._unmatched_heads = bases, heads
        self._pairs: list[KernelPair] = []
        self._fingerprint = fingerprint
        self._encode_name = cache(NameEncoder())
        self._get_opcodes = cache(get_opcode_bytes)

    def match_by_name_within_target(self) -> None:
        """Match candidates that have the same name and target.

        Several objects in one binary may define a name. An object is identified by its file or by its other names.
        """

        def get_object_key(candidate: TargetEntity) -> Hashable:
            return (
                candidate.target,
                candidate.entity.label,
                candidate.entity.module.origin,
                candidate.entity.module.labels,
            )

        self._accept_matches(self._find_matches(get_object_key, _match_in_order))
        self._accept_matches(
            self._find_matches(
                lambda candidate: (candidate.target, candidate.entity.label, candidate.entity.module.origin),
                self._match_nearest_paths,
            )
        )
        self._accept_matches(
            self._find_matches(lambda candidate: (candidate.target, candidate.entity.label), self._match_nearest_paths)
        )

    def match_by_name_across_targets(self) -> None:
        self._accept_matches(self._find_matches(lambda candidate: candidate.entity.label, self._match_nearest_paths))

    def match_instantiations_within_target(self) -> None:
        """Match different instantiations of one template in the same target.

        This precedes `match_duplicates`, because a file that replaces `k<false>` with `k<true>` has changed, even if
        another file contains both.
        """
        self._accept_matches(
            self._find_matches(
                lambda candidate: (candidate.target, parse_unqualified_name(candidate.entity.name)),
                self._build_similarity_matcher(0),
            )
        )

    def match_duplicates(self) -> None:
        """Match each remaining kernel that is defined in a header with a copy on the other side.

        Such a kernel is emitted once for each file that launches it, and one copy is sufficient.
        """
        removed = list(self._find_duplicates(self._unmatched_bases, self._all_heads))
        added = [(base, head) for head, base in self._find_duplicates(self._unmatched_heads, self._all_bases)]
        self._accept_matches(removed, MatchBasis.DUPLICATE_REMOVED)
        self._accept_matches(added, MatchBasis.DUPLICATE_ADDED)

    def match_by_contents(self) -> None:
        """Match candidates with equal contents, unless their names indicate that they swapped bodies.

        By contents alone, two kernels that are renamed and swap bodies are indistinguishable from two other renames.
        """
        bases, heads = self._unmatched_bases, self._unmatched_heads
        renames = self._find_content_matches()
        self._unmatched_bases, self._unmatched_heads = bases, heads
        swapped = self._find_swapped_matches(renames)
        self._accept_matches(match for match in renames if match not in swapped)
        swapped_candidates = {candidate for match in swapped for candidate in match}

        def rematch_swapped_by_name(base_group: list[TargetEntity], head_group: list[TargetEntity]) -> list[_Match]:
            return [
                match
                for match in self._match_nearest_names(base_group, head_group)
                if not swapped_candidates.isdisjoint(match)
            ]

        if swapped_candidates:
            self._accept_matches(self._find_matches(lambda candidate: True, rematch_swapped_by_name))
            self._accept_matches(self._find_content_matches())

    def match_by_identifier(self) -> None:
        """Match by unqualified name. If each side has one function of a name, they match however much they differ."""

        def match_if_unique(bases: list[TargetEntity], heads: list[TargetEntity]) -> Iterable[_Match]:
            return zip(bases, heads, strict=True) if len(bases) == len(heads) == 1 else ()

        def get_identifier(candidate: TargetEntity) -> str:
            return parse_unqualified_name(candidate.entity.name).identifier

        self._accept_matches(
            self._find_matches(get_identifier, self._build_similarity_matcher(MIN_SIMILARITY_WITH_SAME_IDENTIFIER))
        )
        self._accept_matches(self._find_matches(get_identifier, match_if_unique))

    def match_by_similarity(self) -> None:
        matches = self._find_matches(lambda candidate: True, self._build_similarity_matcher(MIN_SIMILARITY))
        heuristic = {
            (base, head) for base, head in matches if not are_names_related(base.entity.name, head.entity.name)
        }
        self._accept_matches(match for match in matches if match not in heuristic)
        self._accept_matches((match for match in matches if match in heuristic), MatchBasis.HEURISTIC)

    def get_pairs(self) -> list[KernelPair]:
        return [
            *self._pairs,
            *(KernelPair(base, None) for base in self._unmatched_bases),
            *(KernelPair(None, head) for head in self._unmatched_heads),
        ]

    def _find_matches(self, key: Callable[[TargetEntity], Hashable], match_group: _MatchFunction) -> list[_Match]:
        """Return the results of `match_group` for each group of unmatched candidates with the same kind and `key`."""
        if not self._unmatched_bases or not self._unmatched_heads:
            return []
        base_groups, head_groups = (
            _group_by_kind_and_key(side, key) for side in (self._unmatched_bases, self._unmatched_heads)
        )
        return [
            match
            for group_key in base_groups
            if group_key in head_groups
            for match in match_group(base_groups[group_key], head_groups[group_key])
        ]

    def _accept_matches(self, matches: Iterable[_Match], basis: MatchBasis = MatchBasis.EVIDENCE) -> None:
        accepted = list(matches)
        self._pairs += [KernelPair(base, head, basis) for base, head in accepted]
        self._mark_matched(accepted)

    def _mark_matched(self, matches: list[_Match]) -> None:
        matched_bases, matched_heads = {base for base, _ in matches}, {head for _, head in matches}
        self._unmatched_bases = [base for base in self._unmatched_bases if base not in matched_bases]
        self._unmatched_heads = [head for head in self._unmatched_heads if head not in matched_heads]

    def _find_content_matches(self) -> list[_Match]:
        """Return the matches by fingerprint, which are also marked as matched, and then those by contents alone."""
        by_fingerprint = self._find_matches(
            lambda candidate: self._fingerprint(candidate.entity), self._match_nearest_names
        )
        self._mark_matched(by_fingerprint)
        by_contents = self._find_matches(
            lambda candidate: (candidate.entity.content, candidate.entity.size), self._match_nearest_names
        )
        return by_fingerprint + by_contents

    def _find_swapped_matches(self, renames: list[_Match]) -> set[_Match]:
        """Return the `renames` in which both sides have a more similar name that is unmatched or itself swapped."""
        if not renames:
            return set()
        base_names, head_names = (
            NameIndex([self._get_encoded_name(candidate) for candidate in side])
            for side in (self._unmatched_bases, self._unmatched_heads)
        )
        competing_candidates: dict[_Match, tuple[list[TargetEntity], list[TargetEntity]]] = {}
        for base, head in renames:
            base_name, head_name = self._get_encoded_name(base), self._get_encoded_name(head)
            if heads := [self._unmatched_heads[index] for index in head_names.find_closer_names(base_name, head_name)]:
                competing_candidates[base, head] = (
                    [self._unmatched_bases[index] for index in base_names.find_closer_names(head_name, base_name)],
                    heads,
                )
        while uncontested := _find_uncontested_matches(competing_candidates, renames):
            for match in uncontested:
                del competing_candidates[match]
        return set(competing_candidates)

    def _find_duplicates(self, unmatched: list[TargetEntity], opposite_side: list[TargetEntity]) -> Iterator[_Match]:
        """Yield each of `unmatched` that has a copy in `opposite_side`, together with the most similar copy."""
        by_name = _group_by_kind_and_key(opposite_side, lambda candidate: candidate.entity.name) if unmatched else {}
        for candidate in unmatched:
            entity = candidate.entity
            # Two ordinary kernels with the same name cannot be in one program, so neither can replace the other.
            is_from_header = entity.is_weak or (
                entity.kind == KERNEL and (not entity.is_linkable or parse_unqualified_name(entity.name).is_template)
            )
            same_name = by_name.get((entity.kind, entity.name), []) if is_from_header else []
            copies = [copy for copy in same_name if self._get_opcodes(copy.entity) == self._get_opcodes(entity)]
            # A copy that is linked into a different program is not a replacement.
            programs = frozenset().union(*(copy.programs for copy in copies))
            if copies and (candidate.programs <= programs or not all(copy.programs for copy in copies)):
                yield candidate, max(copies, key=lambda copy: self._score_equality(candidate, copy))

    def _get_encoded_name(self, candidate: TargetEntity) -> str:
        return self._encode_name(candidate.entity.name)

    def _score_equality(self, base: TargetEntity, head: TargetEntity) -> tuple[bool, bool]:
        has_same_fingerprint = self._fingerprint(base.entity) == self._fingerprint(head.entity)
        return has_same_fingerprint, base.entity.content == head.entity.content

    def _match_nearest_paths(self, bases: list[TargetEntity], heads: list[TargetEntity]) -> Iterator[_Match]:
        """Match `bases` and `heads`, which all have the same name, by their files. Contents only break ties."""

        def compute_score(base: TargetEntity, head: TargetEntity) -> tuple[float, ...]:
            base_module, head_module = base.entity.module, head.entity.module
            path_score = count_common_tokens(
                self._encode_name(f"{base.target} {base_module.origin}"),
                self._encode_name(f"{head.target} {head_module.origin}"),
            )
            return path_score, len(base_module.labels & head_module.labels), *self._score_equality(base, head)

        if len(bases) == len(heads) == 1:
            return zip(bases, heads, strict=True)
        return _match_greedily(
            bases, heads, lambda base, candidates: [(compute_score(base, head), head) for head in candidates]
        )

    def _match_nearest_names(self, bases: list[TargetEntity], heads: list[TargetEntity]) -> Iterator[_Match]:
        def compute_score(base: TargetEntity, head: TargetEntity) -> tuple[float, ...]:
            path_score = count_common_tokens(self._encode_name(base.target), self._encode_name(head.target))
            return (
                count_common_tokens(self._get_encoded_name(base), self._get_encoded_name(head)),
                _compute_name_similarity(base, head),
                path_score,
            )

        if len(bases) == len(heads) == 1:
            return zip(bases, heads, strict=True)
        return _match_greedily(
            bases, heads, lambda base, candidates: [(compute_score(base, head), head) for head in candidates]
        )

    def _build_similarity_matcher(self, threshold: float) -> _MatchFunction:
        def score_candidates(
            base: TargetEntity, candidates: list[TargetEntity]
        ) -> list[tuple[tuple[float, ...], TargetEntity]]:
            nearest = sorted(candidates, key=lambda head: _compute_name_similarity(base, head), reverse=True)[
                :_MAX_SCORED_CANDIDATES
            ]
            scored = [(self._compute_similarity(base, head), head) for head in nearest]
            return [((score,), head) for score, head in scored if score >= threshold]

        return lambda bases, heads: _match_greedily(bases, heads, score_candidates)

    def _compute_similarity(self, base: TargetEntity, head: TargetEntity) -> float:
        base_entity, head_entity = base.entity, head.entity
        if base_entity.is_code:
            code_score = Indel.normalized_similarity(self._get_opcodes(base_entity), self._get_opcodes(head_entity))
            return CODE_WEIGHT * code_score + (1 - CODE_WEIGHT) * _compute_name_similarity(base, head)
        # A variable that is renamed and also modified or resized must not pass as one removal and one addition.
        if base.target == head.target or are_names_related(base_entity.name, head_entity.name):
            return 1 + _compute_name_similarity(base, head)
        return 0


def _group_by_kind_and_key(
    candidates: list[TargetEntity], key: Callable[[TargetEntity], Hashable]
) -> dict[Hashable, list[TargetEntity]]:
    groups: defaultdict[Hashable, list[TargetEntity]] = defaultdict(list)
    for candidate in candidates:
        groups[candidate.entity.kind, key(candidate)].append(candidate)
    return groups


def _match_in_order(bases: list[TargetEntity], heads: list[TargetEntity]) -> Iterator[_Match]:
    return zip(bases, heads, strict=False)


def _match_greedily(
    bases: list[TargetEntity],
    heads: list[TargetEntity],
    score_candidates: Callable[[TargetEntity, list[TargetEntity]], list[tuple[tuple[float, ...], TargetEntity]]],
) -> Iterator[_Match]:
    """Match `bases` and `heads` one to one, highest score first, within each slice of the name order."""
    sorted_bases, sorted_heads = (
        sorted(side, key=lambda candidate: (candidate.entity.name, candidate.target)) for side in (bases, heads)
    )
    slice_count = -(-min(len(sorted_bases), len(sorted_heads)) // MAX_GROUP_SIZE)
    for index in range(slice_count):
        base_slice, head_slice = (
            side[index * len(side) // slice_count : (index + 1) * len(side) // slice_count]
            for side in (sorted_bases, sorted_heads)
        )
        scored = [(score, base, head) for base in base_slice for score, head in score_candidates(base, head_slice)]
        matched_bases, matched_heads = set(), set()
        for _, base, head in sorted(scored, key=lambda entry: entry[0], reverse=True):
            if base not in matched_bases and head not in matched_heads:
                matched_bases.add(base)
                matched_heads.add(head)
                yield base, head


def _compute_name_similarity(base: TargetEntity, head: TargetEntity) -> float:
    return Indel.normalized_similarity(base.entity.name, head.entity.name) + 1e-6 * (base.target == head.target)


def _find_uncontested_matches(
    competing_candidates: dict[_Match, tuple[list[TargetEntity], list[TargetEntity]]], renames: list[_Match]
) -> list[_Match]:
    """Return the keys of `competing_candidates` whose candidates on one side are all in uncontested `renames`."""
    confirmed = [match for match in renames if match not in competing_candidates]
    matched_bases, matched_heads = {base for base, _ in confirmed}, {head for _, head in confirmed}
    return [
        match
        for match, (bases, heads) in competing_candidates.items()
        if matched_bases.issuperset(bases) or matched_heads.issuperset(heads)
    ]
