"""Records the provenance of a report: its revisions, command line and configuration changes."""

import os
import shlex
from collections.abc import Iterator

import msgspec

from sassdiff.builder.sides import Side
from sassdiff.model.options import Options
from sassdiff.model.result import Source

# These options affect how a run executes, not its result.
_OMITTED_OPTIONS = ("cwd", "lines", "whole_diffs", "jobs", "shard", "scheduler", "timeout", "no_cache")
_OPTION_NAMES_BY_FIELD = {"targets": "target", "archs": "arch", "kernels": "kernel"}


def get_revision_source(side: Side) -> Source:
    revision = side.revision
    return Source(revision.name, revision.commit, revision.read_subject(side.tree.repository))


def format_command_line(arguments: list[str], options: Options) -> str:
    for field in msgspec.structs.fields(Options):
        value = getattr(options, field.name)
        option = "--" + _OPTION_NAMES_BY_FIELD.get(field.name, field.name).replace("_", "-")
        if value and field.name not in _OMITTED_OPTIONS:
            values = value if isinstance(value, list | tuple) else [value]
            arguments = arguments + [option if item is True else f"{option}={item}" for item in values]
    return shlex.join(["sassdiff", *arguments])


def format_range_command(base: Side, head: Side) -> str:
    session = head.session
    revision_range = base.revision.commit[:12] + (
        "" if head.revision.is_working_tree else f"..{head.revision.commit[:12]}"
    )
    directory = os.path.relpath(session.cwd, head.tree.repository.root)
    command = format_command_line([revision_range], session.options)
    return command if directory.partition("/")[0] in (".", "..") else f"cd {shlex.quote(directory)} && {command}"


def describe_config_changes(base: Side, head: Side) -> tuple[str, ...]:
    base_values, head_values = (dict(_flatten_config(msgspec.to_builtins(side.config), "")) for side in (base, head))
    changed_keys = sorted(
        key for key in base_values.keys() | head_values.keys() if base_values.get(key) != head_values.get(key)
    )
    return tuple(f"{key}: {base_values.get(key, 'none')} → {head_values.get(key, 'none')}" for key in changed_keys)


def _flatten_config(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _flatten_config(child, f"{key}.{name}".lstrip("."))
    elif isinstance(value, tuple) and value and isinstance(value[0], dict):
        for index, child in enumerate(value, 1):
            yield from _flatten_config(child, f"{key}[{index}]")
    elif value not in (None, ()):
        yield key, msgspec.json.encode(value).decode()
