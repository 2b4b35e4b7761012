"""Renders document blocks as GitHub-flavoured markdown."""

import re

from sassdiff.report.document import Block, BulletList, Heading, Paragraph, Styled, Table, Text
from sassdiff.runtime.sanitization import escape_ci_commands, escape_unprintable

MAX_MARKDOWN_BYTES = 65_000
"""A GitHub comment is limited to 65,536 characters, and the GitHub Action needs a few of them."""
_ZERO_WIDTH_SPACE = "\u200b"


def render_markdown(blocks: list[Block]) -> str:
    return escape_ci_commands("\n\n".join(map(_render_block, blocks))) + "\n"


def _render_block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _render_line(block.text)
    if isinstance(block, Heading):
        return "#### " + _render_line(block.text)
    if isinstance(block, BulletList):
        return "\n".join("- " + _render_line(item) for item in block.items)
    if isinstance(block, Table):
        return _render_table(block)
    body = escape_unprintable("\n".join(block.lines))
    fence = _build_fence(body, 3)
    return f"{fence}{block.language.replace('listing', 'text')}\n{body}\n{fence}"


def _render_table(table: Table) -> str:
    delimiter_row = ["---" if column < table.text_column_count else "--:" for column in range(len(table.header))]
    rows = [
        [_render_inline([title]) for title in table.header],
        delimiter_row,
        *(list(map(_render_inline, row)) for row in table.rows),
    ]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)


def _build_fence(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def _render_line(text: Text) -> str:
    """Return `text` as markdown, with its start escaped so that it does not parse as a list, a heading or a rule."""
    return re.sub(r"^(\d*)([-+=#]|(?<=\d)[.)])", r"\1\\\2", _render_inline(text).strip())


def _render_inline(text: Text) -> str:
    fragments = []
    for span in text:
        content = re.sub(r"\s", " ", escape_unprintable(span.text if isinstance(span, Styled) else span))
        if isinstance(span, Styled) and span.style == "code":
            fence, padding = _build_fence(content, 1), " " * ("`" in content)
            fragments.append(f"{fence}{padding}{content or ' '}{padding}{fence}")
            continue
        # An underscore inside a word needs no escape. GitHub detects mentions, issue numbers and links after it removes
        # escapes, so a zero-width space disables those.
        content = re.sub(r"[\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", content)
        content = content.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        content = re.sub(r"@|#(?=\d)|:(?=//|\w+:)|www(?=\.)", rf"\g<0>{_ZERO_WIDTH_SPACE}", content)
        fragments.append(f"**{content}**" if isinstance(span, Styled) else content)
    return "".join(fragments)
