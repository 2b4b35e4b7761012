"""Defines the format-independent blocks of a report, which the terminal, markdown and HTML writers render."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Styled:
    text: str
    style: Literal["code", "strong", "good", "bad"]


LISTING_MARGIN_COLUMNS = 32  # In a listing, the `//` of a source line is within this many columns of the start.
Text = Sequence[str | Styled]


@dataclass(frozen=True)
class Paragraph:
    text: Text


@dataclass(frozen=True)
class Heading:
    text: Text
    group_index: int | None = None  # The index of the change group that this heading introduces.


@dataclass(frozen=True)
class BulletList:
    items: Sequence[Text]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Text]]
    text_column_count: int = 1  # The number of leading text columns. The remaining columns are numeric.


@dataclass(frozen=True)
class CodeBlock:
    lines: Sequence[str]
    language: Literal["diff", "text", "sh", "listing"] = "text"


type Block = Paragraph | Heading | BulletList | Table | CodeBlock


def style_code(text: str, max_length: int = 200) -> Styled:
    return Styled(truncate_text(text, max_length), "code")


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, with its middle replaced by an ellipsis if it is longer than `max_length`."""
    return text if len(text) <= max_length else f"{text[: max_length * 2 // 3]}…{text[-(max_length // 3 - 1) :]}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`, such as `2 kernels`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def join_items(items: Iterable[str | Styled], max_items: int = 12, conjunction: str = "and") -> list[str | Styled]:
    """Return `items` joined as `a, b and c`. The items beyond `max_items` are replaced by their count."""
    displayed_items = list(items)
    if len(displayed_items) > max_items:
        displayed_items[max_items:] = [f"{len(displayed_items) - max_items:,} more"]
    spans: list[str | Styled] = []
    for index, item in enumerate(displayed_items):
        if index:
            spans.append(f" {conjunction} " if index == len(displayed_items) - 1 else ", ")
        spans.append(item)
    return spans


def strip_styles(text: Text) -> str:
    return "".join(span.text if isinstance(span, Styled) else span for span in text)
