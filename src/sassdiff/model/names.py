"""Parses demangled kernel names, and matches them against patterns."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sassdiff.model.patterns import match_any_name

_ANONYMOUS = "(anonymous namespace)::"


class DemangledName(NamedTuple):
    qualified: str  # The name without the return type, template arguments and parameters.
    arguments: tuple[str, ...]
    suffix: str  # The parameters, and whatever follows them.

    @property
    def unqualified(self) -> str:
        return re.split(r"::|\.", self.qualified)[-1]


@lru_cache(maxsize=65536)
def parse_name(name: str) -> DemangledName:
    name = name.replace(_ANONYMOUS, "")
    depth, start, argument_start, end = 0, 0, 0, len(name)
    arguments: list[str] = []
    template_start = end
    for delimiter in re.finditer(r"[<>(){}\[\], ]", name):
        character, position = delimiter[0], delimiter.start()
        if character == "(" and not depth:
            end = position
            break
        if character in "<({[":
            if not depth:
                template_start, argument_start, arguments = position, position + 1, []
            depth += 1
        elif depth == 1 and character in ",>":
            arguments.append(name[argument_start:position].strip())
            argument_start = position + 1
        elif character == " " and not depth:
            start, template_start, arguments = position + 1, len(name), []  # The preceding text is the return type.
        if character in ">)}]":
            depth = max(0, depth - 1)
    if name[end - 1 : end] != ">":  # Any arguments were those of an enclosing class.
        template_start, arguments = end, []
    return DemangledName(name[start : min(template_start, end)], tuple(arguments), name[end:])


def elide_nested_arguments(name: str, max_length: int) -> str:
    """Elide nested template arguments of `name`, innermost first, until its length is at most `max_length`."""
    while len(name) > max_length and (shorter := re.sub(r"(?<=.)<(?!…>)(?:[^<>]|<…>)*>(?=.*>)", "<…>", name)) != name:
        name = shorter
    return name


def list_name_variants(symbol: str, name: str) -> tuple[str, ...]:
    """Return the strings that a kernel pattern may match: `symbol`, `name`, and abbreviations of `name`."""
    parsed = parse_name(name)
    arguments = f"<{', '.join(parsed.arguments)}>" if parsed.arguments else ""
    short_names = (
        start + end
        for start in (parsed.qualified, parsed.unqualified)
        for end in ("", arguments, arguments + parsed.suffix)
    )
    return symbol, name, *short_names


def match_kernel_patterns(patterns: Iterable[str], symbol: str, name: str) -> bool:
    return any(match_any_name(pattern, list_name_variants(symbol, name)) for pattern in patterns)
