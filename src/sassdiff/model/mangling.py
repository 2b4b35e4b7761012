"""Parses mangled names without a demangler, so that no verdict depends on which one is installed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# Literals, substitutions, array sizes and lambdas' ordinals contain digits that are not the length of an identifier.
_MANGLING_CODE = re.compile(r"Ul|L[a-z]n?\d+E|[STA]\d[\dA-Z]*_|\d{1,4}|.", re.DOTALL)
_ENUM_VALUE = re.compile(r"n?\d+E(?=[EL])")
_LAMBDA_END = re.compile(r"E(\d*)_")
_EXTENDED_LAMBDA_ORDINAL = re.compile(r"Lj(\d+)EE")
_STATIC_PREFIX = re.compile(r"__nv_static_(\d+)_")


class Token(NamedTuple):
    text: str
    is_identifier: bool = False
    lambda_ordinal: int | None = None


def tokenize_name(name: str) -> Iterator[Token]:
    """Yield the identifiers and mangling codes of `name`. An unmangled name is split at its punctuation."""
    if not name.startswith("_Z"):
        yield from (Token(text, text[0].isalnum() or text[0] == "_") for text in re.findall(r"\w+|\S", name))
        return
    position, open_lambda_count = 2, 0
    while code := _MANGLING_CODE.match(name, position):
        if open_lambda_count and (lambda_end := _LAMBDA_END.match(name, position)):
            open_lambda_count -= 1
            position = lambda_end.end()
            yield Token(lambda_end[0], lambda_ordinal=int(lambda_end[1] or -1))
        elif value := _ENUM_VALUE.match(name, position):
            position = value.end()
            yield Token(value[0])
        elif code[0].isdigit():
            position = code.end() + int(code[0])
            yield Token(name[code.end() : position], is_identifier=True)
        else:
            open_lambda_count += code[0] == "Ul"
            position = code.end()
            yield Token(code[0])


def extract_identifiers(symbol: str) -> list[str]:
    """Return the source identifiers in `symbol`, or `symbol` itself if it has none."""
    if prefix := _STATIC_PREFIX.match(symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :]
    return [token.text for token in tokenize_name(symbol) if token.is_identifier] or [symbol]


class UnqualifiedName(NamedTuple):
    scopes: tuple[str, ...]
    identifier: str
    is_template: bool


@lru_cache(maxsize=65536)
def parse_unqualified_name(name: str) -> UnqualifiedName:
    """Return the scopes and identifier of the function `name`, without template arguments and parameters."""
    if not name.startswith("_Z"):
        *scopes, identifier = name.partition("(")[0].split(".")
        return UnqualifiedName(tuple(scopes), identifier, False)
    parts: list[str] = []
    is_nested = name.startswith("_ZN")
    for token in tokenize_name(name):
        if token.is_identifier and (is_nested or not parts):
            parts.append(token.text)
        elif parts and token.text != "L":  # L marks a static name.
            return UnqualifiedName(tuple(parts[:-1]), parts[-1], token.text == "I")
    return UnqualifiedName(tuple(parts[:-1]), parts[-1] if parts else name, False)


class LambdaName(NamedTuple):
    family: str  # The name with a placeholder for each lambda's ordinal.
    ordinals: tuple[int, ...]


@lru_cache(maxsize=65536)
def split_lambda_ordinals(name: str) -> LambdaName:
    ordinals = []
    if "__nv_dl_tag" in name:
        ordinals = [int(number) for number in _EXTENDED_LAMBDA_ORDINAL.findall(name)]
        name = _EXTENDED_LAMBDA_ORDINAL.sub("Lj#EE", name)
    if "Ul" not in name or not name.startswith("_Z"):
        return LambdaName(name, tuple(ordinals))
    parts = list(tokenize_name(name))
    closures = [token.lambda_ordinal for token in parts if token.lambda_ordinal is not None]
    if closures:
        name = " ".join(token.text if token.lambda_ordinal is None else "#" for token in parts)
    return LambdaName(name, (*ordinals, *closures))
