"""Detects the CUDA support, options and presets of a CMake project without configuring it."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from sassdiff.builder.build_scripts import is_cmake_script
from sassdiff.runtime.processes import decode_output, run_command

_BUILD_TYPE_SETTER = re.compile(r"set\w*\s*\(\s*(CACHE\s+)?\"?CMAKE_BUILD_TYPE|build_type\w*\s*\(", re.IGNORECASE)
_DISABLED_OPTION = re.compile(
    r'(?i)option\s*\(\s*(\w+)\s+(?:"(?:[^"\\]|\\.)*+"|[^\s"]\S*+)(?!\s+(?:ON|TRUE|YES|1)\b)'
    r"|\bset\s*\(\s*(\w+)\s+(?:OFF|FALSE|0)\s+CACHE\s+BOOL"
)
_MAIN_SWITCH = re.compile(r"(?!.*(NO|DISABLE|WITHOUT)_CUDA)(\w+_)?CUDA(_(ENABLED?|SUPPORT|BACKEND))?", re.IGNORECASE)
_CONTROL_COMMAND = re.compile(r"(?im)^\s*(if|elseif|else|endif|enable_language)\s*\(([^)]*)")


def mentions_cuda(root: Path, files: list[str]) -> bool:
    """Return whether `files`, which are relative to `root`, form a CMake project whose scripts refer to CUDA."""
    scripts = filter(is_cmake_script, files)
    pattern = re.compile(rb"^[^#\n]*\bCUDA", re.MULTILINE)
    return "CMakeLists.txt" in files and any(
        (root / path).is_file() and pattern.search((root / path).read_bytes()) for path in scripts
    )


def is_cuda_always_enabled(root: Path) -> bool:
    if not (root / "CMakeLists.txt").is_file():
        return False
    script = re.sub(rb"#.*", b"", (root / "CMakeLists.txt").read_bytes())
    return bool(
        re.search(
            rb"^(?i:project|enable_language)\s*\([^)]*\sCUDA\b|^(?i:enable_language)\s*\(CUDA\b", script, re.MULTILINE
        )
    )


def list_presets(root: Path) -> list[str]:
    if not (root / "CMakePresets.json").exists():
        return []
    return re.findall(
        r'^\s+"([^"]+)"',
        decode_output(run_command(["cmake", "--list-presets"], cwd=root, check=False).stdout),
        re.MULTILINE,
    )


def select_default_preset(names: list[str]) -> str | None:
    """Return the only preset in `names`, or else `default` if it is among them."""
    return names[0] if len(names) == 1 else "default" if "default" in names else None


def may_set_build_type(root: Path) -> bool:
    """Return whether a script under `root` may set the build type. Configuring without one shows whether it does."""
    return any(_BUILD_TYPE_SETTER.search(script) for script in _read_scripts(root))


class CudaOptions(NamedTuple):
    candidates: list[str]  # The options that are off by default and may enable CUDA, the most likely first.
    selected: list[str]  # The options to enable so that the project compiles CUDA.


def find_cuda_options(root: Path) -> CudaOptions:
    scripts = _read_scripts(root)
    guards = _find_cuda_guards(scripts)
    disabled_options = dict.fromkeys(
        match[1] or match[2] for script in scripts for match in _DISABLED_OPTION.finditer(script)
    )
    candidates = [name for name in disabled_options if name in guards or re.search("CUDA|GPU", name, re.IGNORECASE)]
    candidates.sort(key=lambda name: (name not in guards, not _MAIN_SWITCH.fullmatch(name)))
    required = [] if is_cuda_always_enabled(root) else [name for name in candidates if name in guards]
    main_switches = [name for name in candidates if _MAIN_SWITCH.fullmatch(name)]
    return CudaOptions(candidates, required or main_switches[:1])


def format_enable_cuda_hint(root: Path) -> str:
    hints = []
    candidates, selected = find_cuda_options(root)
    if selected:
        hints.append(f"It may need {' '.join(f'-D{name}=ON' for name in selected)}, which `sassdiff init` sets.")
    elif candidates:
        hints.append(f"Its options include {', '.join(candidates[:8])}.")
    if preset_names := list_presets(root):
        prefix = "Or choose" if selected else "Choose"
        hints.append(
            textwrap.fill(
                f"{prefix} one of its presets with --preset: {', '.join(preset_names)}.", 120, break_on_hyphens=False
            )
        )
    hints.append("Set `options` in sassdiff.toml, or name files with --target and --flags.")
    return "\n".join(hints)


def _read_scripts(root: Path) -> list[str]:
    """Return the text of each CMake script under `root`, without comment lines, ordered by directory depth."""
    paths = []
    for directory, subdirectories, names in root.walk():
        subdirectories[:] = [] if "CMakeCache.txt" in names else [name for name in subdirectories if name[0] != "."]
        paths += [directory / name for name in names if is_cmake_script(name) and (directory / name).is_file()]
    paths.sort(key=lambda path: (len(path.parts), path))
    return [re.sub(r"(?m)^\s*#.*", "", path.read_text(errors="replace")) for path in paths]


def _find_cuda_guards(scripts: list[str]) -> set[str]:
    """Return the variables that must be true to reach the first conditional `enable_language(CUDA)` in `scripts`."""
    for script in scripts:
        conditions: list[str] = []
        for command, arguments in _CONTROL_COMMAND.findall(script):
            match command.lower():
                case "if":
                    conditions.append(arguments)
                case "elseif" | "else":
                    conditions[-1:] = [arguments if command.lower() == "elseif" else ""]
                case "endif":
                    del conditions[-1:]
                case "enable_language" if "CUDA" in arguments and conditions:
                    # One operand of `A OR B` is sufficient, and the operand of `NOT C` must stay false.
                    required = (
                        re.sub(r"NOT\s+(DEFINED\s+)?\S+", "", condition).partition(" OR ")[0]
                        for condition in conditions
                    )
                    return {name for condition in required for name in re.findall(r"\w+", condition)}
    return set()
