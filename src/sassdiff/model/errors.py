"""Defines the exceptions that sassdiff reports. Each message names the cause and ends with the next step."""

from collections.abc import Iterable

FREE_SPACE_HINT = "Free disk space, run `sassdiff cache clear`, or move SASSDIFF_CACHE_DIR and TMPDIR."


class SassdiffError(Exception):
    """The comparison could not be completed."""


class BuildError(SassdiffError):
    """One target could not be built. The other targets are still compared."""


class MissingComponentError(BuildError):
    """The toolkit lacks a library, and the message gives installation instructions."""


class FormatError(SassdiffError):
    """A file is corrupt, or does not have the expected format."""


def format_suggestion(raw_value: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice most similar to `raw_value`, or lists `choices` if none is similar."""
    from rapidfuzz import fuzz, process

    sorted_choices = sorted(choices)
    for choice in (choice for choice in sorted_choices if choice.endswith(f"/{raw_value}")):
        return f"Did you mean '{choice}'?"
    if nearest := process.extractOne(raw_value, sorted_choices, scorer=fuzz.ratio, score_cutoff=55):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {join_truncated(sorted_choices, 20)}."


def join_truncated(names: list[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `names` with commas, and add an ellipsis if there are more."""
    return ", ".join(names[:max_count]) + (", …" if len(names) > max_count else "")
