"""Parses the preprocessor directives of a C++ file: its conditional branches and its macro definitions."""

import re
from typing import NamedTuple

from sassdiff.model.cpp_lexer import mask_text

_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(\w*)((?:\\\n|.)*)", re.MULTILINE)
_MACRO_DEFINITION = re.compile(r"(\w+)(.*)", re.DOTALL)
_IS_DEVICE_PASS = re.compile(r"defined\(?__CUDA_ARCH__\)?|__CUDA_ARCH__(>0)?|_CCCL_DEVICE_COMPILATION\(\)")


class Directive(NamedTuple):
    name: str
    argument: str
    lines: range


class Branch(NamedTuple):
    """One arm of an `#if`."""

    lines: range  # The lines between its directive and the next.
    condition: str  # Empty for `#else`.
    earlier_conditions: tuple[str, ...]  # The conditions of the preceding arms, which are all false here.

    @property
    def conditions(self) -> tuple[str, ...]:
        return *self.earlier_conditions, self.condition

    @property
    def is_never_device_code(self) -> bool:
        """Whether it is disabled by `#if 0`, or belongs to the host's compilation pass only."""
        *earlier_conditions, condition = (re.sub(r"\s", "", condition) for condition in self.conditions)
        is_host_pass = condition.startswith("!") and _IS_DEVICE_PASS.fullmatch(condition[1:])
        return condition == "0" or bool(is_host_pass) or any(map(_IS_DEVICE_PASS.fullmatch, earlier_conditions))


class Directives:
    def __init__(self, text: bytes) -> None:
        """Parse `text`, whose comments are masked."""
        self.directives = _parse_directives(text)
        self.branches = _find_branches(self.directives)
        self._by_line = {line: directive for directive in self.directives for line in directive.lines}
        self.renumbers_lines = any(
            directive.name == "line" or directive.name.isdigit() for directive in self.directives
        )
        self.defined_names = {
            definition[0] for directive in self.directives if (definition := parse_macro_definition(directive))
        }
        self._include_guards = {f"!defined({name})" for name in self.defined_names}

    def get_directive(self, line: int) -> Directive | None:
        return self._by_line.get(line)

    def find_enclosing_branches(self, line: int) -> list[Branch]:
        """Return the branches that contain `line`, innermost first."""
        return [branch for branch in self.branches if line in branch.lines]

    def find_conditions(self, line: int) -> list[str]:
        """Return the conditions that decide whether `line` is compiled, and its own if it is an `#if` or `#elif`."""
        branches = self.find_enclosing_branches(line)
        conditions = [condition for branch in branches for condition in branch.conditions]
        directive = self.get_directive(line)
        if directive and directive.name.startswith(("if", "elif")):
            conditions.append(_get_condition(directive))
        return [condition for condition in conditions if condition and condition not in self._include_guards]


def parse_macro_definition(directive: Directive) -> tuple[str, str] | None:
    """Return the name and the replacement text of a `#define`, or None for another directive."""
    match = _MACRO_DEFINITION.match(directive.argument) if directive.name == "define" else None
    return (match[1], match[2]) if match else None


def mask_directives(text: bytes) -> bytes:
    return _DIRECTIVE.sub(lambda match: mask_text(match[0]), text)


def _parse_directives(text: bytes) -> list[Directive]:
    directives = []
    line, offset = 1, 0
    for match in _DIRECTIVE.finditer(text):
        line += text.count(b"\n", offset, match.start())
        offset = match.start()
        argument = match[2].replace(b"\\\n", b" ").decode(errors="replace").strip()
        directives.append(Directive(match[1].decode(), argument, range(line, line + match[0].count(b"\n") + 1)))
    return directives


def _find_branches(directives: list[Directive]) -> list[Branch]:
    """Return the branches in the order in which they end, so that an inner branch precedes those around it."""
    branches = []
    open_conditionals: list[list[Directive]] = []
    for directive in directives:
        if directive.name.startswith("if"):
            open_conditionals.append([directive])
        elif directive.name.startswith(("el", "endif")) and open_conditionals:
            arms = open_conditionals.pop()
            *earlier_conditions, condition = map(_get_condition, arms)
            lines = range(arms[-1].lines.stop, directive.lines.start)
            branches.append(Branch(lines, condition, tuple(earlier_conditions)))
            if directive.name != "endif":
                open_conditionals.append([*arms, directive])
    return branches


def _get_condition(directive: Directive) -> str:
    if directive.name.endswith("ndef"):
        return f"!defined({directive.argument})"
    return f"defined({directive.argument})" if directive.name.endswith("def") else directive.argument
