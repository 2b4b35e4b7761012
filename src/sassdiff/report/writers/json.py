"""Renders results as JSON."""

import re

import msgspec

_UNSAFE_CHARACTER_PATTERN = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]|#(?=#)")


def render_json(result: object) -> str:
    return (
        _UNSAFE_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", msgspec.json.encode(result).decode())
        + "\n"
    )
