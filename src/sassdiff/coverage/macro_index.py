"""Looks up macro definitions in a source tree, for code that no compared unit has preprocessed."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sassdiff.coverage.directives import Directives, parse_macro_definition
from sassdiff.model.cpp_lexer import mask_comments
from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.runtime.processes import run_command
from sassdiff.vcs.source_trees import SourceTree

_MAX_EXPANSION_DEPTH = 5
_SUFFIXES = ("h", "hh", "hpp", "hxx", "cuh", "cu", "inl", "inc")
_NAME = re.compile(r"(?!defined\b)\b[A-Za-z_]\w*", re.ASCII)


class MacroDefinition(NamedTuple):
    replacement: str
    conditions: list[str]  # The conditions of the `#if` branches around it.


class MacroIndex:
    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._definitions: defaultdict[str, list[MacroDefinition]] = defaultdict(list)
        self._searched_names: set[str] = set()
        self._parsed_paths: set[str] = set()

    def find_definitions(self, name: str) -> list[MacroDefinition]:
        self._load_definitions({name})
        return self._definitions[name]

    def resolve_aliases(self, name: str) -> list[str]:
        """Return the replacement texts of the macro `name`, and of any macro whose name is such a text."""

        def get_replacements(text: str) -> list[str]:
            definitions = self.find_definitions(text) if _NAME.fullmatch(text) else []
            return [definition.replacement.strip() for definition in definitions]

        return find_reachable_nodes(get_replacements(name), get_replacements)

    def expand_texts(self, texts: Iterable[str], with_conditions: bool = False) -> set[str]:
        """Return `texts` and the replacement texts of every definition of the macros in them, transitively.

        With `with_conditions`, the conditions under which those macros are defined are included too.
        """
        expanded = pending = set(texts)
        for _ in range(_MAX_EXPANSION_DEPTH):
            names = {name for text in pending for name in _NAME.findall(text)}
            self._load_definitions(names)
            definitions = [definition for name in names for definition in self._definitions[name]]
            pending = {definition.replacement for definition in definitions}
            if with_conditions:
                pending.update(condition for definition in definitions for condition in definition.conditions)
            pending -= expanded
            expanded = expanded | pending
        return expanded

    def _load_definitions(self, names: set[str]) -> None:
        if not (names := names - self._searched_names):
            return
        self._searched_names |= names
        pattern = f"define[[:space:]]+({'|'.join(sorted(names))})\\b"
        for path in set(search_files(self._tree, pattern, _SUFFIXES)) - self._parsed_paths:
            self._parsed_paths.add(path)
            directives = Directives(mask_comments((self._tree.root / path).read_bytes()))
            for directive in directives.directives:
                if definition := parse_macro_definition(directive):
                    conditions = directives.find_conditions(directive.lines.start)
                    self._definitions[definition[0]].append(MacroDefinition(definition[1], conditions))


def search_files(tree: SourceTree, pattern: str, suffixes: Iterable[str]) -> list[str]:
    """Return the files of `tree` that have one of `suffixes` and match the extended regular expression `pattern`."""
    command = ["grep", "-rlEZ", *(f"--include=*.{suffix}" for suffix in suffixes), "-f", "-", "."]
    environment = {**os.environ, "LC_ALL": "C"}
    output = run_command(command, cwd=tree.root, env=environment, stdin=pattern.encode(), check=False).stdout
    return sorted(path.removeprefix("./") for path in os.fsdecode(output).split("\0")[:-1])
