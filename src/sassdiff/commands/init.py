"""Generates a sassdiff.toml from the contents of the repository."""

import json
import os
import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from sassdiff.builder import build_scripts
from sassdiff.builder.include_directories import suggest_include_directories
from sassdiff.builder.kinds.cmake.project_detection import (
    find_cuda_options,
    is_cuda_always_enabled,
    list_presets,
    mentions_cuda,
    select_default_preset,
)
from sassdiff.model.arch import get_arch_number, parse_archs
from sassdiff.model.config import find_config
from sassdiff.model.errors import SassdiffError
from sassdiff.model.options import Options
from sassdiff.runtime.cache import write_file_atomically
from sassdiff.vcs.git import find_repository, split_nul_output

MAX_PYTHON_FILES = 5000
_PYTHON_KERNEL_PATTERN = re.compile(
    r"^\s*@((triton|gluon)\.jit|(numba\.)?cuda\.jit(?!\(.*device=True)|(cute|wp|ct)\.kernel)|\.Raw(Kernel|Module)\(",
    re.MULTILINE,
)
_KOKKOS_ARCHS = {
    75: "TURING75",
    80: "AMPERE80",
    86: "AMPERE86",
    89: "ADA89",
    90: "HOPPER90",
    100: "BLACKWELL100",
    120: "BLACKWELL120",
}


def init(options: Options) -> Path:
    cwd = Path(options.cwd).resolve()
    repository = find_repository(cwd)
    root = repository.root
    if find_config(root, root) is not None:
        raise SassdiffError(f"{root} has a configuration already. Edit it, or delete it and run `init` again.")
    git_paths = split_nul_output(repository.run_git("ls-files", "-z", "--cached", "--recurse-submodules"))
    git_paths += split_nul_output(repository.run_git("ls-files", "-z", "--others", "--exclude-standard"))
    files = sorted(path for path in set(git_paths) if (root / path).is_file())
    tables = [f"[[target]]\n{table}" for table in _generate_cuda_targets(root, files, options)]
    # The tests of a project with an extension module import it, and it is not built in the tree of a script target.
    needs_extension = any("setup.py" in table for table in tables)
    for table in _generate_python_targets(root, files):
        tables.append(textwrap.indent(f"[[target]]\n{table}", "# " if needs_extension else ""))
    if not tables:
        raise SassdiffError(
            "Found no .cu file, CUDA CMake project, or Python kernel. Run it in a repository that has one."
        )
    archs = parse_archs(options.archs)
    archs_line = (
        f"archs = {json.dumps(archs)}"
        if archs
        else '# archs = ["sm_80", "sm_90a"]  # By default the build\'s own, else one for each GPU generation.'
    )
    path = root / "sassdiff.toml"
    write_file_atomically(path, "\n\n".join([archs_line, *tables]).encode(errors="replace") + b"\n")
    return path


def _read_text(path: Path) -> str:
    return path.read_text(errors="replace")


def _generate_cuda_targets(root: Path, files: list[str], options: Options) -> list[str]:
    preset, archs = options.preset, parse_archs(options.archs)
    if mentions_cuda(root, files):
        return [
            "\n".join(
                [
                    'kind = "cmake"',
                    *([f"preset = {json.dumps(preset)}"] if preset else _generate_cmake_settings(root, archs)),
                ]
            )
        ]
    scripts = [path for path in files if path.count("/") == 1 and path.endswith("/CMakeLists.txt")]
    if projects := [
        directory for directory in map(os.path.dirname, scripts) if is_cuda_always_enabled(root / directory)
    ]:
        return [
            "\n".join(
                [
                    'kind = "cmake"',
                    f"source_dir = {json.dumps(directory)}",
                    *_generate_cmake_settings(root / directory, archs),
                ]
            )
            for directory in projects
        ]
    return _generate_non_cmake_targets(root, files)


def _generate_build_script_targets(root: Path, files: list[str]) -> list[str]:
    """Return a target for each outermost build script in `files`. Those run any nested scripts that are in use."""
    scripts = [
        path
        for path in files
        if build_scripts.is_non_cmake_entry_point(path) and build_scripts.may_set_cuda_flags(root, path, files)
    ]
    if "meson.build" in scripts:
        return ['kind = "compile-commands"\nrun = "meson setup build"\ndatabase = "build/compile_commands.json"']
    script_by_directory = {
        os.path.dirname(path): path for path in sorted(scripts, key=lambda path: not path.endswith(".sh"))
    }
    outermost_scripts = [
        path
        for directory, path in script_by_directory.items()
        if script_by_directory.keys().isdisjoint(_get_parent_directories(directory))
    ]
    return [build_scripts.suggest_target_table(path) for path in sorted(outermost_scripts)]


def _get_parent_directories(directory: str) -> list[str]:
    return ["/".join(parent.parts) for parent in Path(directory).parents]


def _generate_non_cmake_targets(root: Path, files: list[str]) -> list[str]:
    sources = [path for path in files if path.endswith(".cu")]
    if not sources:
        return []
    if script_targets := _generate_build_script_targets(root, files):
        return script_targets
    patterns = sorted({f"{path.partition('/')[0]}/**/*.cu" if "/" in path else "*.cu" for path in sources})
    flags = [f"-I{directory}" for directory in suggest_include_directories(root, files, sources)]
    return [f"sources = {json.dumps(patterns, ensure_ascii=False)}\nflags = {json.dumps(flags, ensure_ascii=False)}"]


def _generate_cmake_settings(root: Path, archs: tuple[str, ...]) -> Iterator[str]:
    cmake_options = [f"-D{name}=ON" for name in find_cuda_options(root).selected]
    if re.search(
        r"(?i)(project|add_subdirectory|FetchContent_Declare)\s*\(\s*\S*kokkos\b", _read_text(root / "CMakeLists.txt")
    ):
        # Kokkos accepts a single architecture, and queries a GPU if none is set.
        kokkos_arch = _KOKKOS_ARCHS.get(get_arch_number(archs[0]) if archs else 0, _KOKKOS_ARCHS[90])
        cmake_options = ["-DKokkos_ENABLE_CUDA=ON", f"-DKokkos_ARCH_{kokkos_arch}=ON"]
    if preset_names := list_presets(root):
        cuda_presets = [name for name in preset_names if re.search("cuda|gpu", name, re.IGNORECASE)]
        default_preset = select_default_preset(preset_names)
        choices = preset_names if default_preset else cuda_presets or preset_names
        line = f"preset = {json.dumps(default_preset or choices[0])}  # One of: {', '.join(choices)}"
        yield line if default_preset or (cuda_presets and not cmake_options) else f"# {line}"
    yield f"options = {json.dumps(cmake_options)}"
    yield '# exclude = ["tests/**"]'


def _generate_python_targets(root: Path, files: list[str]) -> list[str]:
    texts = {
        path: _read_text(root / path) for path in [path for path in files if path.endswith(".py")][:MAX_PYTHON_FILES]
    }
    kernel_paths = [path for path, text in texts.items() if _PYTHON_KERNEL_PATTERN.search(text)]
    if not kernel_paths:
        return []
    test_paths = sorted({path.partition("/")[0] for path in texts if re.search(r"(^|/)(test_\w*|\w*_test)\.py$", path)})
    if test_paths:
        command = json.dumps(shlex.join(["-m", "pytest", *test_paths]), ensure_ascii=False)
        return [f'kind = "script"\nrun = {command}  # Fewer tests, or a short script of small shapes, are quicker.']
    if scripts := [
        path for path in kernel_paths if re.search(r"^if __name__ ==|^\w+\[.*\]\(", texts[path], re.MULTILINE)
    ]:
        return [f'kind = "script"\nrun = {json.dumps(shlex.quote(path), ensure_ascii=False)}' for path in scripts]
    if all(re.search(r"@(numba\.)?cuda\.jit\(\W*void", texts[path]) for path in kernel_paths):
        return [f'kind = "numba"\nmodule = {json.dumps(path, ensure_ascii=False)}' for path in kernel_paths]
    return [
        'kind = "script"\nrun = "launch_kernels.py"  # Write it: a few lines that call each kernel on small arrays.'
    ]
