"""Imports modules from the side's source tree, never from an installed or editable copy of them."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _SourceTreeFinder:
    """A meta path finder that precedes the finders of editable installs, which ignore `sys.path`."""

    def __init__(self, import_roots: list[str], package: str) -> None:
        self._import_roots = import_roots
        self._package = package
        self._in_tree_modules: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.rpartition(".")[0] in self._in_tree_modules:
            if (spec := PathFinder.find_spec(name, path)) is None:
                raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)
        elif path is not None or (spec := PathFinder.find_spec(name, self._import_roots)) is None:
            return None
        elif spec.origin is None:  # The directory has no __init__.py, so any installed copy would take precedence.
            if name != self._package:
                return None
            spec.submodule_search_locations = self._find_namespace_portions(name)
        self._in_tree_modules.add(name)
        return spec

    def _find_namespace_portions(self, name: str) -> list[str]:
        """Return the directories of the namespace package `name`, with those in the source tree first."""
        candidates = [os.path.join(directory, name) for directory in sys.path if directory not in self._import_roots]
        external_portions = [
            path for path in candidates if os.path.isdir(path) and not os.path.exists(os.path.join(path, "__init__.py"))
        ]
        return [os.path.join(root, name) for root in self._import_roots] + external_portions


def import_from_tree(module_name: str, import_roots: list[str]) -> ModuleType:
    package = module_name.partition(".")[0]
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]  # A .pth file may have imported the installed copy already.
    install_import_hook(import_roots, package)
    return importlib.import_module(module_name)


def install_import_hook(import_roots: list[str], package: str = "") -> None:
    """Give modules in `import_roots` precedence over installed ones, and `package` even if it has no `__init__.py`."""
    sys.path[:0] = import_roots
    sys.meta_path.insert(0, _SourceTreeFinder(import_roots, package))
