"""Aligns two sequences of instructions or lines."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat

from rapidfuzz.distance import Indel, Levenshtein

# The longest common subsequence needs one bit of memory for each pair of elements. Levenshtein needs little memory.
_MAX_LCS_PAIRS = 400_000_000


type IndexPair = tuple[int | None, int | None]
"""An index into each side, or None for a gap. A large library has millions of these, so it is a plain tuple."""


def align_sequences(
    keys: Sequence[tuple[list[str], list[str]]], base_range: range, head_range: range
) -> Iterator[IndexPair]:
    """Yield the aligned indices of `base_range` and `head_range`.

    Elements are paired if they are equal by the first of `keys`, then the gaps are aligned by the next, and so on.
    """
    if not keys or not base_range or not head_range:
        yield from chain(zip(base_range, repeat(None)), zip(repeat(None), head_range))
        return
    base_keys, head_keys = (
        keys[0][0][base_range.start : base_range.stop],
        keys[0][1][head_range.start : head_range.stop],
    )
    metric = Indel if len(base_range) * len(head_range) <= _MAX_LCS_PAIRS else Levenshtein
    i = j = 0
    for block in metric.editops(*_intern_keys(base_keys, head_keys)).as_matching_blocks():
        if block.a > i or block.b > j:
            yield from align_sequences(keys[1:], base_range[i : block.a], head_range[j : block.b])
        i, j = block.a + block.size, block.b + block.size
        yield from zip(base_range[block.a : i], head_range[block.b : j], strict=True)


def _intern_keys(base_keys: list[str], head_keys: list[str]) -> tuple[list[int], list[int]]:
    """Return `base_keys` and `head_keys` as small integers.

    rapidfuzz would hash the strings, and its tables are fastest for values below 256.
    """
    key_ids = {key: key_id for key_id, key in enumerate(dict.fromkeys(chain(base_keys, head_keys)))}
    return list(map(key_ids.__getitem__, base_keys)), list(map(key_ids.__getitem__, head_keys))
