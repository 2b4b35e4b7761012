"""Follows `#include` lines without a preprocessor, for compilers that cannot list their input files.

Every conditional branch is followed, so the result is a superset of the files that the compiler can read.
"""

import os
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sassdiff.model.cpp_lexer import strip_comments
from sassdiff.runtime.cache import compute_digest
from sassdiff.vcs.source_trees import SourceTree

_DIRECTIVE = re.compile(
    rb"^(?:\xef\xbb\xbf)?[^\S\n]*(?:#|%:)[^\S\n]*(include_next|include|import|embed|if|elif|define)\b(.*)", re.MULTILINE
)
_HEADER_NAME = re.compile(rb'(<[^<>"\n]+)>|("[^"\n]+)"')
_COMPUTED_HAS_INCLUDE = re.compile(rb'__has_(?:include|include_next|embed)\s*\(\s*[^<"\s]')


class ParsedFile(NamedTuple):
    digest: str
    header_names: tuple[str, ...]  # Each name starts with its opening quote or angle bracket.
    has_computed_include: bool  # If true, a macro produces the name of an included header.
    has_computed_probe: bool  # If true, a macro produces the argument of `__has_include` or a similar operator.


class IncludeGraph(NamedTuple):
    files: dict[str, ParsedFile]  # The files, by the path at which each was found.
    resolved_paths: dict[tuple[str, str], list[str]]  # The matching paths for each including file and header name.

    @property
    def is_complete(self) -> bool:
        return not any(file.has_computed_include for file in self.files.values())


def build_include_graph(tree: SourceTree, sources: list[str], search_directories: list[str]) -> IncludeGraph:
    graph = IncludeGraph({}, {})
    pending = [_resolve_parent_directory(path) for path in sources if os.path.isfile(path)]
    while pending:
        path = pending.pop()
        if path in graph.files:
            continue
        graph.files[path] = parse_includes(tree, path)
        for name in graph.files[path].header_names:
            directories = (os.path.dirname(path), *search_directories) if name[0] == '"' else tuple(search_directories)
            # Every match is followed, because `#include_next` can select any of them.
            header_paths = graph.resolved_paths[path, name] = tree.memoize(
                ("header", name, directories), directories, partial(_find_headers, name, directories)
            )
            pending += header_paths
    return graph


def parse_includes(tree: SourceTree, path: str) -> ParsedFile:
    return tree.memoize(("includes", path), [path], partial(_parse_file, path))


def _find_headers(name: str, directories: tuple[str, ...]) -> list[str]:
    paths = (os.path.join(directory, name[1:]) for directory in directories)
    return [_resolve_parent_directory(path) for path in paths if os.path.isfile(path)]


def _resolve_parent_directory(path: str) -> str:
    """Resolve the symbolic links in `path`, except its last component.

    A symbolic link to a file is not resolved, because its includes are searched in the directory of the link.
    """
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _parse_file(path: str) -> ParsedFile:
    data = Path(path).read_bytes()
    spliced = re.sub(rb"\\[ \t]*\n", b"", re.sub(rb"\r\n?", b"\n", data))
    text = strip_comments(spliced)
    names, has_computed_include = [], False
    for directive, operands in _DIRECTIVE.findall(text):
        # Conditions and macro definitions are searched too, for possible arguments of `__has_include`.
        names += [angled or quoted for angled, quoted in _HEADER_NAME.findall(operands)]
        if directive not in (b"if", b"elif", b"define") and not _HEADER_NAME.match(operands.strip()):
            has_computed_include = True
    unique_names = tuple(dict.fromkeys(os.fsdecode(name) for name in names if b"\0" not in name))
    return ParsedFile(
        compute_digest(data), unique_names, has_computed_include, bool(_COMPUTED_HAS_INCLUDE.search(text))
    )
