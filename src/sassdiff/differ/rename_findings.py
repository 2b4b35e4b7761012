"""Builds the finding for a renamed kernel.

Its subject lists only the name components that differ, each in full, so that related kernels get the same subject.
"""

import re
from collections.abc import Iterator

from rapidfuzz.distance import Levenshtein

from sassdiff.model import finding_kinds
from sassdiff.model.names import elide_nested_arguments, parse_name
from sassdiff.model.result import Finding

_MAX_DISPLAYED_DIFFERENCES = 2
_MAX_COMPONENT_LENGTH = 40
_CAST_SCOPES = re.compile(r"(?<=\()(?:\w+::)+(?=\w+\)-?\d)")


def build_rename_finding(base_name: str, head_name: str) -> Finding:
    differences = dict.fromkeys(
        _iter_name_differences(_CAST_SCOPES.sub("", base_name), _CAST_SCOPES.sub("", head_name))
    )
    descriptions = [_format_difference(base, head) for base, head in differences] or ["its signature"]
    subject = "; ".join(
        descriptions
        if len(descriptions) <= _MAX_DISPLAYED_DIFFERENCES
        else [*descriptions[:_MAX_DISPLAYED_DIFFERENCES], "…"]
    )
    return finding_kinds.RENAMED.make_finding(subject, "renamed", f"renamed from {base_name}")


def _iter_name_differences(base_name: str, head_name: str) -> Iterator[tuple[str, str]]:
    base, head = parse_name(base_name), parse_name(head_name)
    if base.qualified != head.qualified:
        yield _remove_common_scopes(base.qualified, head.qualified)
    for base_arguments, head_arguments in _iter_argument_edits(base.arguments, head.arguments):
        are_both_templates = (
            len(base_arguments) == len(head_arguments) == 1
            and parse_name(base_arguments[0]).arguments
            and parse_name(head_arguments[0]).arguments
        )
        nested = list(_iter_name_differences(base_arguments[0], head_arguments[0])) if are_both_templates else []
        yield from nested or [_format_argument_lists(base_arguments, head_arguments)]
    if base.arguments == head.arguments:  # Otherwise the parameter types mostly repeat the template arguments.
        parameters = (parse_name(f"_<{name.suffix[1 : name.suffix.rfind(')')]}>").arguments for name in (base, head))
        yield from (
            _format_argument_lists(base_types, head_types)
            for base_types, head_types in _iter_argument_edits(*parameters)
        )


def _iter_argument_edits(
    base: tuple[str, ...], head: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    for edit in Levenshtein.opcodes(base, head):
        removed, added = base[edit.src_start : edit.src_end], head[edit.dest_start : edit.dest_end]
        if edit.tag == "replace":
            yield from (((base_item,), (head_item,)) for base_item, head_item in zip(removed, added, strict=True))
        elif edit.tag != "equal":
            yield removed, added


def _format_argument_lists(base: tuple[str, ...], head: tuple[str, ...]) -> tuple[str, str]:
    if len(base) == len(head) == 1:
        return _remove_common_scopes(base[0], head[0])
    return ", ".join(base), ", ".join(head)


def _remove_common_scopes(base_name: str, head_name: str) -> tuple[str, str]:
    """Return `base_name` and `head_name` without their common leading scopes.

    If only the scope changed, the unqualified name is elided, so that all names which moved together get one subject.
    """
    if "<" in base_name + head_name:
        return base_name, head_name
    separator = "::" if "::" in base_name + head_name else "." if re.search(r"[^\d]\.", base_name + head_name) else " "
    base_components, head_components = base_name.split(separator), head_name.split(separator)
    has_moved = base_components[-1] == head_components[-1] and separator != " "
    while min(len(base_components), len(head_components)) > 1 + has_moved and base_components[0] == head_components[0]:
        base_components, head_components = base_components[1:], head_components[1:]
    if has_moved:
        base_components[-1] = head_components[-1] = "…"
    return separator.join(base_components), separator.join(head_components)


def _format_difference(base: str, head: str) -> str:
    base, head = (elide_nested_arguments(component, _MAX_COMPONENT_LENGTH) for component in (base, head))
    if base and head:
        return f"{base} → {head}"
    return f"+ {head}" if head else f"- {base}"
