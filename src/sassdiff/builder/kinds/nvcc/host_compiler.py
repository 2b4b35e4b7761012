"""Checks the host compiler's preprocessor command, and parses the search path and dependencies that it reports."""

import os
import re
from typing import NamedTuple

ENVIRONMENT_VARIABLES = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
    "SOURCE_DATE_EPOCH",
    "CCC_OVERRIDE_OPTIONS",
    "NIX_CFLAGS_COMPILE",
)
"""The variables that can change the preprocessor's output."""

# A file or directory that one of these options names appears in the dependency list or in the search path.
_OPTIONS_WITH_VALUE = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "-x", "-o")
_FLAG_WITHOUT_FILE = re.compile(
    r"-(E|w|pipe|pthread|pedantic(-errors)?|nostdinc(\+\+)?|O\w*|g[\w-]*|m[\w=.+-]+|std=[\w+]+|W(?!p,).*)"
    r"|-f(?!modules|implicit-module|plugin|profile|auto-profile|directives-only|preprocessed)[\w+-]+"
    r"|-f(visibility|diagnostics-color|message-length|max-errors|abi-version|template-[\w-]+|constexpr-[\w-]+"
    r"|random-seed|sanitize|lto|openmp|fp-contract|cf-protection|(file|debug|macro)-prefix-map)=.*"
)
END_OF_SEARCH_LIST = "End of search list.\n"


class Banner(NamedTuple):
    """The information that `-v` prints before the diagnostics."""

    search_directories: list[str]
    missing_directories: list[str]  # The search directories that do not exist yet.
    programs: list[str]  # The compiler executables that the driver runs.
    has_config_file: bool  # Whether the driver read a specs or configuration file.


def reports_all_dependencies(command: tuple[str, ...], source: str) -> bool:
    """Return whether `command`, which preprocesses `source`, reads only the files that it lists as dependencies.

    The result is False for a wrapper script, and for any flag that may name a file, such as `@FILE` or `-specs=FILE`.
    """
    try:
        with open(command[0], "rb") as program:
            if program.read(4) != b"\x7fELF":
                return False
    except OSError:
        return False
    arguments = iter(command[1:])
    for argument in arguments:
        if argument in _OPTIONS_WITH_VALUE:
            if next(arguments, "").startswith("@"):
                return False
        elif (
            argument != source
            and not argument.startswith(_OPTIONS_WITH_VALUE)
            and not _FLAG_WITHOUT_FILE.fullmatch(argument)
        ):
            return False
    return True


def parse_banner(banner: str) -> Banner:
    search_list = banner[banner.find("search starts here") :]
    return Banner(
        search_directories=re.findall(r"^ (.*)$", search_list, re.MULTILINE),
        missing_directories=re.findall(r'^ignoring nonexistent directory "(.*?)"$', banner, re.MULTILINE | re.DOTALL),
        programs=re.findall(r'^ "?(/.*?)"? (?:-E|-cc1) ', banner, re.MULTILINE),
        has_config_file=bool(re.search(r"^(Reading specs from|Configuration file:) ", banner, re.MULTILINE)),
    )


def parse_prerequisites(rule: bytes) -> list[str]:
    """Return the prerequisite paths of the make rule `rule`.

    Only ASCII whitespace separates them; a no-break space is part of a path.
    """
    prerequisites = rule.replace(b" \\\n", b" ").partition(b":")[2]
    escaped_paths = re.findall(rb"(?:\\[ \t#]|[^ \t\n])+", prerequisites)
    return [os.fsdecode(re.sub(rb"\\([ \t#])", rb"\1", path).replace(b"$$", b"$")) for path in escaped_paths]
