"""Demangles names for reports and kernel patterns. No verdict depends on a demangled name."""

import re
import shutil
from collections.abc import Callable, Iterable

from sassdiff.runtime.processes import decode_output, run_command

# Without --no-recurse-limit, c++filt fails on the long names of real templates.
_DEMANGLER_COMMANDS = (("c++filt", "--no-recurse-limit"), ("llvm-cxxfilt",), ("cu++filt",))
_REDUNDANT_TEXT = re.compile(r"(?<=std::)__(\d+|cxx11)::|\b_INTERNAL::|(?<=>) (?=>)")


def find_demangler_command() -> tuple[str, ...] | None:
    return next(((path, *flags) for name, *flags in _DEMANGLER_COMMANDS if (path := shutil.which(name))), None)


def demangle_names(names: Iterable[str]) -> dict[str, str]:
    """Return the demangled form of each mangled name in `names`, or an empty dict if no demangler is installed."""
    mangled = sorted({name for name in names if name.startswith("_Z") and re.fullmatch(r"[\w$.]+", name)})
    if not mangled or not (command := find_demangler_command()):
        return {}
    lines = decode_output(run_command(command, stdin="\n".join([*mangled, ""]).encode(), check=False).stdout).split(
        "\n"
    )
    return dict(zip(mangled, (_REDUNDANT_TEXT.sub("", line) for line in lines[:-1]), strict=False))


def build_demangler(names: Iterable[str]) -> Callable[[str], str]:
    """Return a function that demangles any of `names`, and returns a name unchanged if it cannot demangle it."""
    demangled = demangle_names(_split_name(name)[0] for name in names)

    def demangle_name(name: str) -> str:
        symbol, settings = _split_name(name)
        return demangled[symbol] + settings if demangled.get(symbol, symbol) != symbol else name

    return demangle_name


def _split_name(name: str) -> tuple[str, str]:
    """Split `name` into the symbol, without the compiler's clone number, and the launch settings after a space."""
    symbol, space, settings = name.partition(" ")
    return re.sub(r"^\$_{0,2}(?=_Z)|(\$\d+)+$", "", symbol), space + settings
