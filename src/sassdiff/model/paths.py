"""Defines the virtual path that replaces the real path of every source tree."""

import re

VIRTUAL_WORKSPACE = "/.sassdiff"
"""Replaces a tree's workspace directory in commands, cache keys and compiled code, so that these are reproducible."""
VIRTUAL_ROOT = VIRTUAL_WORKSPACE + "/src"


def strip_virtual_root(text: str) -> str:
    return re.sub(
        rf"/*{re.escape(VIRTUAL_WORKSPACE)}/(src(/|\b))?", lambda match: "." if match[1] == "src" else "", text
    )
