"""Measures the similarity of two names by the longest common subsequence of their subwords and mangling codes."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

from rapidfuzz import process
from rapidfuzz.distance import LCSseq

from sassdiff.model.mangling import Token, parse_unqualified_name, tokenize_name

# A name is compared with this many names in each direction of the sorted order, to keep the time linear.
MAX_NEIGHBOURS = 200
_SUBWORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_MANGLED_LITERAL = re.compile(r"(L[a-z])(n?\d+E)")
_STEM_LENGTH = 3


def tokenize_identifier(identifier: str) -> list[str]:
    """Return each subword of `identifier`, preceded by its stem.

    The stems make `hits` more similar to `hit_count` than to `miss_count`.
    """
    return [
        token
        for subword in map(str.lower, _SUBWORD.findall(identifier))
        for token in (subword[:_STEM_LENGTH] + "-", subword)
    ]


@lru_cache(maxsize=65536)
def are_names_related(first: str, second: str) -> bool:
    """Return whether the unqualified names of the symbols `first` and `second` share a subword or a stem."""
    first_identifier, second_identifier = (parse_unqualified_name(name).identifier for name in (first, second))
    return first_identifier == second_identifier or any(
        token[0].isalpha()
        for token in set(tokenize_identifier(first_identifier)) & set(tokenize_identifier(second_identifier))
    )


class NameEncoder:
    """Encodes a name with one character for each token, which is the form that rapidfuzz compares fastest."""

    def __init__(self) -> None:
        self._characters: dict[str, str] = {}
        self._encoded_identifiers: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        return "".join(map(self._encode_token, tokenize_name(name)))

    def _encode_token(self, token: Token) -> str:
        if token.is_identifier:
            return self._encode_identifier(token.text)
        if literal := _MANGLED_LITERAL.fullmatch(token.text):  # A value must still match when its type changes.
            return self._intern_token(literal[1]) + self._intern_token(literal[2])
        return self._intern_token(token.text)

    def _encode_identifier(self, identifier: str) -> str:
        if identifier not in self._encoded_identifiers:
            self._encoded_identifiers[identifier] = "".join(
                self._intern_token(f" {token}") for token in tokenize_identifier(identifier)
            )
        return self._encoded_identifiers[identifier]

    def _intern_token(self, token: str) -> str:
        return self._characters.setdefault(token, chr(len(self._characters) % 0x110000))


def count_common_tokens(first: str, second: str) -> int:
    """Return the length of the longest common subsequence of the encoded names `first` and `second`."""
    return LCSseq.similarity(first, second)


class NameIndex:
    """An index of encoded names, for finding those that are more similar to a name than its current match is."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._prefix_order = sorted(range(len(names)), key=names.__getitem__)
        self._suffix_order = sorted(range(len(names)), key=lambda index: names[index][::-1])
        self._tokens = {token for name in names for token in name}

    def find_closer_names(self, name: str, current_match: str) -> list[int]:
        """Return the indices of the names that have more tokens in common with `name` than `current_match` has.

        Such a name differs little from `current_match`, so it shares a prefix or a suffix with it.
        """
        min_score = count_common_tokens(name, current_match) + 1
        if sum(token in self._tokens for token in name) < min_score:
            return []
        prefix_position = bisect_left(self._prefix_order, current_match, key=self._names.__getitem__)
        suffix_position = bisect_left(
            self._suffix_order, current_match[::-1], key=lambda index: self._names[index][::-1]
        )
        candidates = {
            index: self._names[index]
            for order, position in ((self._prefix_order, prefix_position), (self._suffix_order, suffix_position))
            for index in order[max(0, position - MAX_NEIGHBOURS) : position + MAX_NEIGHBOURS]
        }
        results = process.extract(name, candidates, scorer=LCSseq.similarity, score_cutoff=min_score, limit=None)
        return [index for _, _, index in results]
