"""The single boundary that redacts secrets from everything that a command returns, stores or raises."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, cast, get_args, get_origin

import msgspec
from msgspec import Struct

from sassdiff.model.errors import SassdiffError
from sassdiff.model.inspection import Line
from sassdiff.model.result import Row
from sassdiff.runtime.sanitization import create_redactor, may_contain_secrets, redact_secrets


def redact_command_output[**Parameters, T](command: Callable[Parameters, T]) -> Callable[Parameters, T]:
    """Decorate `command` to redact secrets from its result and from the message of a `SassdiffError` that it raises."""

    @functools.wraps(command)
    def run_and_redact(*args: Parameters.args, **kwargs: Parameters.kwargs) -> T:
        try:
            return redact_value(command(*args, **kwargs))
        except SassdiffError as error:
            error.args = (redact_secrets(str(error)),)
            raise

    return run_and_redact


def redact_value[T](value: T) -> T:
    """Return `value` with secrets redacted from the strings that it contains, recursively."""
    # Searching the JSON encoding is much faster than traversing a large result.
    try:
        has_no_secrets = not may_contain_secrets(msgspec.json.encode(value))
    except UnicodeEncodeError:
        has_no_secrets = False
    return value if has_no_secrets else cast(T, _map_strings(create_redactor(), value))


def _map_strings(transform: Callable[[str], str], value: Any) -> Any:
    recurse = functools.partial(_map_strings, transform)
    match value:
        case str():
            return transform(value)
        case Struct():
            fields = {name: recurse(getattr(value, name)) for name in _get_redactable_fields(type(value))}
            return msgspec.structs.replace(value, **fields)
        case dict():
            return {recurse(key): recurse(item) for key, item in value.items()}
        case tuple() if hasattr(value, "_fields"):
            return type(value)(*map(recurse, value))
        case tuple() | list():
            return type(value)(map(recurse, value))
    return value


@functools.cache
def _get_redactable_fields(struct_type: Any) -> list[str]:
    return [field.name for field in msgspec.structs.fields(struct_type) if _is_redactable_type(field.type)]


def _is_redactable_type(annotation: Any) -> bool:
    """Return whether a field of type `annotation` can contain free-form text.

    Statuses and digests are excluded, because a secret can equal one by coincidence and they must remain parsable.
    """
    # `Row` and `Line` objects are numerous, and contain only instructions.
    if get_origin(annotation) is Annotated or annotation in (Row, Line):
        return False
    annotated_class = get_origin(annotation) or annotation
    is_string_or_struct = isinstance(annotated_class, type) and issubclass(annotated_class, str | Struct)
    return is_string_or_struct or any(map(_is_redactable_type, get_args(annotation)))
