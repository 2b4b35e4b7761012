"""Distinguishes test files from the code under test, and kernels from host functions."""

import ast
import re
import sys

_TEST_FILE = re.compile(r"(^|[/_])(conf)?test(s|ing)?([/_.])")
KERNEL_DECORATOR = re.compile(r"(?i)(jit|kernel|vectorize|\b(wp|warp|ct)\.func\w*|cuda\.reduce)$")


def is_script_or_test(file: str, root: str) -> bool:
    """Return whether `file` is the main script, or its path relative to `root` is that of a test file."""
    return file == getattr(sys.modules["__main__"], "__file__", "") or bool(_TEST_FILE.search(file.removeprefix(root)))


def is_kernel(node: ast.AST) -> bool:
    """Return whether `node` is a function with a JIT decorator: a kernel or a device function."""
    decorators = node.decorator_list if isinstance(node, ast.FunctionDef) else []
    names = (ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator) for decorator in decorators)
    return any(map(KERNEL_DECORATOR.search, names))


def find_jitted_names(module: ast.Module) -> set[str]:
    """Return the functions that `module` names in calls such as `cuda.jit(function)` and `cuda.jit(...)(function)`."""
    names = set()
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Call(func=jit) | jit, args=[ast.Name(id=name)]) if KERNEL_DECORATOR.search(
                ast.unparse(jit)
            ):
                names.add(name)
    return names
