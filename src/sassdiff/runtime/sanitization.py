"""Redacts secrets from reports, and escapes text that a terminal or a CI runner would interpret."""

import json
import os
import re
from collections.abc import Callable

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+(?=@)")
# This matches control characters, bidirectional controls, and the surrogates that represent invalid UTF-8 bytes.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def is_secret_variable(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def _get_secret_values() -> list[str]:
    return [
        value for name, value in os.environ.items() if is_secret_variable(name) and len(value) >= _MIN_SECRET_LENGTH
    ]


def redact_secrets(text: str) -> str:
    return create_redactor()(text)


def create_redactor() -> Callable[[str], str]:
    """Return a function that redacts secrets, for use on many strings.

    It also replaces the surrogates that represent invalid UTF-8 bytes, which cannot be serialized.
    """
    secrets = _get_secret_values()

    def redact_text(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "***")
        return _URL_CREDENTIALS.sub("***", text).encode(errors="replace").decode()

    return redact_text


def may_contain_secrets(document: bytes) -> bool:
    """Return whether `redact_secrets` could change a string in the JSON `document`."""
    encoded_secrets = (
        json.dumps(secret, ensure_ascii=False)[1:-1].encode(errors="replace") for secret in _get_secret_values()
    )
    return b"://" in document or any(encoded_secret in document for encoded_secret in encoded_secrets)


def escape_unprintable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def escape_ci_commands(output: str) -> str:
    """Insert a zero-width space into each CI runner command in `output`.

    CI runners interpret `::` at the start of a line, and `##[` or `##vso[` anywhere.
    """
    return re.sub(r"#(?=#(vso)?\[)|^([^\S\n]*:)(?=:)", "\\g<0>\u200b", output, flags=re.MULTILINE)


def sanitize_log_message(message: str) -> str:
    return escape_ci_commands(escape_unprintable(redact_secrets(message)))
