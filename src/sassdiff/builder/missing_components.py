"""Retries a failed build step after adding the toolkit components that it lacked."""

import os
from collections.abc import Callable

from sassdiff.builder.sides import Side
from sassdiff.model.errors import BuildError
from sassdiff.toolkit.components import find_missing_components, parse_missing_headers


def retry_with_missing_components[T](side: Side, step: Callable[[], T]) -> T:
    """Return the result of `step`, retrying it after adding each missing component to the toolkit of `side`."""
    attempted: set[str] = set()
    while True:
        try:
            return step()
        except BuildError as error:
            components = [
                component for component in find_missing_components(str(error)) if component.extra not in attempted
            ]
            if not components or _is_missing_header_in_tree(side, str(error)):
                raise
            for component in components:
                attempted.add(component.extra)
                side.toolkit.add_component(component, error)


def _is_missing_header_in_tree(side: Side, error_message: str) -> bool:
    header_names = set(map(os.path.basename, parse_missing_headers(error_message)))
    return any(os.path.basename(path) in header_names for path in side.tree.files)
