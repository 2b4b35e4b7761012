"""Distinguishes a project's production Python modules from its tests, examples and benchmarks."""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import PurePath

_TEST_DIRECTORIES = {"test", "tests"}
_AUXILIARY_DIRECTORY = re.compile(r"benchmarks?|examples?|docs?|tutorials?|testing|\w+_tests?|tests?_\w+")
_TEST_MODULE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST_DEFINITION = re.compile(rb"^(async )?def test|^class Test|TestCase\)", re.MULTILINE)


def is_auxiliary_file(path: str, source: bytes, files: Collection[str]) -> bool:
    """Return whether the file at `path` is a test, example or benchmark. Inside a package, only tests count."""
    file = PurePath(path)
    for directory in file.parents[:-1]:
        is_in_package = f"{directory.parent}/__init__.py" in files or directory.parts[0] == "src"
        if directory.name in _TEST_DIRECTORIES or (
            _AUXILIARY_DIRECTORY.fullmatch(directory.name) and not is_in_package
        ):
            return True
    has_tests = _TEST_DEFINITION.search(source) and re.search(rb"assert|pytest|unittest", source)
    return file.name == "conftest.py" or bool(_TEST_MODULE.fullmatch(file.name) and has_tests)


def get_module_name(path: str) -> str:
    """Return the dotted name of the file at `path`, which is relative to the root of the tree."""
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def qualify_function_name(path: str, name: str) -> str:
    """Return the dotted name by which reports and `ignore` refer to the function `name` of the file at `path`."""
    return f"{path.removeprefix('src/').removesuffix('.py').replace('/', '.')}.{name}"


def may_import_file(module: ast.Module, importer_path: str, path: str) -> bool:
    """Return whether `module`, which is the file at `importer_path`, may import the file at `path`."""
    name = get_module_name(path)
    directory = ".".join(PurePath(importer_path).parent.parts)
    return any(
        name in (imported, f"{directory}.{imported}", f"src.{imported}", f"python.{imported}")
        or ("." in imported and name.endswith(f".{imported}"))
        for imported in _iter_imported_names(module, importer_path)
    )


def _iter_imported_names(module: ast.Module, importer_path: str) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = PurePath(importer_path).parts[: -node.level] if node.level else ()
            parts = [*package, *filter(None, [node.module])]
            yield ".".join(parts)
            yield from (".".join([*parts, alias.name]) for alias in node.names)
