"""Expands `${NAME}` and `${NAME:-default}` in the strings of a configuration."""

import os
import re
from typing import Any

from sassdiff.model.errors import SassdiffError

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def expand_variables(value: Any, label: str) -> Any:
    if isinstance(value, str):
        return _VARIABLE.sub(lambda match: _resolve_variable(match, label), value)
    if isinstance(value, list):
        return [expand_variables(entry, label) for entry in value]
    if not isinstance(value, dict):
        return value
    # The shell expands a `run` command, with variables that are not set yet.
    shell_command_key = "run" if value.get("kind") != "script" else None
    return {key: item if key == shell_command_key else expand_variables(item, label) for key, item in value.items()}


def _resolve_variable(match: re.Match[str], label: str) -> str:
    escaped, name, default = match.groups()
    if escaped:
        return match[0][1:]
    if default is None and name not in os.environ:
        raise SassdiffError(
            f"{label} uses ${{{name}}}, which is not set. Set it, give a default as in ${{{name}:-value}}, "
            f"or write $${{{name}}} to keep the text."
        )
    return os.environ.get(name) or default or ""
