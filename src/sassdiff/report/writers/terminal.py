"""Renders document blocks as text for a terminal or a log."""

import io
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text as RichText

from sassdiff.report.document import LISTING_MARGIN_COLUMNS, Block, BulletList, Heading, Paragraph, Styled, Table, Text
from sassdiff.runtime.sanitization import escape_ci_commands, escape_unprintable

_STYLES = {"code": "cyan", "strong": "bold", "good": "bold green", "bad": "bold red"}
_DIFF_STYLES = {"-": "red", "+": "green", "@": "cyan", "#": "dim", "~": "yellow"}
_UNBOUNDED_SIZE = 2000
_MAX_PIPED_TABLE_WIDTH = 120  # Piped output usually goes to a pager or a log.


def render_terminal(blocks: list[Block], width: int | None = None, use_color: bool = False) -> str:
    """Return `blocks` as text. Without `width`, as for a pipe, lines are not wrapped, so messages stay searchable."""
    output = io.StringIO()
    console = Console(
        file=output,
        width=width or _UNBOUNDED_SIZE,
        height=_UNBOUNDED_SIZE,  # Without a height, rich queries the terminal at each access to the width.
        force_terminal=use_color,
        color_system="standard" if use_color else None,
        highlight=False,
        markup=False,
        emoji=False,
        legacy_windows=False,
    )
    for index, block in enumerate(blocks):
        if index:
            console.print()
        _print_block(block, console)
    return escape_ci_commands("".join(line.rstrip() + "\n" for line in output.getvalue().splitlines()))


def _print_block(block: Block, console: Console) -> None:
    if isinstance(block, Paragraph):
        console.print(_build_rich_text(block.text))
    elif isinstance(block, Heading):
        console.print(_build_rich_text(block.text, "bold underline"))
    elif isinstance(block, BulletList):
        for item in block.items:
            console.print(_build_rich_text(["- ", *item]))
    elif isinstance(block, Table):
        for row in _lay_out_table(block, _MAX_PIPED_TABLE_WIDTH if console.width == _UNBOUNDED_SIZE else console.width):
            console.print(row)
    else:
        for line in escape_unprintable("\n".join(block.lines)).split("\n"):
            style = _DIFF_STYLES.get(line[:1], "") if block.language == "diff" else ""
            if block.language == "listing" and "//" in line[:LISTING_MARGIN_COLUMNS]:
                style = "cyan"
            _print_line(f"  {line}", style, console)


def _print_line(line: str, style: str, console: Console) -> None:
    """Print `line`, and bypass the slow wrapping of rich if it fits. Listings have thousands of lines, and most fit."""
    if "\t" not in line and cell_len(line) <= console.width:
        color_system = ColorSystem.STANDARD if console.color_system else None
        console.file.write(Style.parse(style or "none").render(line, color_system=color_system) + "\n")
    else:
        console.print(RichText(line, style), overflow="fold")


def _lay_out_table(table: Table, max_width: int) -> Iterator[RichText]:
    """Yield the lines of `table` in the first layout that fits in `max_width`.

    The layouts are: aligned columns; aligned columns with the first cell of each row on its own line; and a list.
    """
    header, *rows = cells = [
        [_build_rich_text([title], "bold") for title in table.header],
        *([*map(_build_rich_text, row)] for row in table.rows),
    ]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    if _compute_table_width(widths) <= max_width:
        header_line, *body_lines = (_align_row(row, widths, table.text_column_count) for row in cells)
        yield from (header_line, RichText("─" * _compute_table_width(widths)), *body_lines)
    elif _compute_table_width([0, *widths[1:]]) <= max_width:
        yield _align_row([RichText(), *header[1:]], [0, *widths[1:]], table.text_column_count)
        yield RichText("─" * _compute_table_width([0, *widths[1:]]))
        for name, *value_cells in rows:
            yield name
            if any(value_cells):
                yield _align_row([RichText(), *value_cells], [0, *widths[1:]], table.text_column_count)
    else:
        for name, *value_cells in rows:
            yield name
            items = [
                RichText(f"{title.plain}: ") + cell for title, cell in zip(header[1:], value_cells, strict=True) if cell
            ]
            yield from (RichText("  ") + line for line in _wrap_items(items, max_width - 2))


def _compute_table_width(column_widths: Sequence[int]) -> int:
    return sum(column_widths) + 2 * (len(column_widths) - 1)


def _align_row(row: Sequence[RichText], widths: Sequence[int], text_column_count: int) -> RichText:
    padded_cells = [cell.copy() for cell in row]
    for column, cell in enumerate(padded_cells):
        cell.align("left" if column < text_column_count else "right", widths[column])
    line = RichText("  ").join(padded_cells)
    line.rstrip()
    return line


def _wrap_items(items: list[RichText], max_width: int) -> list[RichText]:
    lines: list[RichText] = []
    for item in items:
        if lines and lines[-1].cell_len + len(" · ") + item.cell_len <= max_width:
            lines[-1] += RichText(" · ") + item
        else:
            lines.append(item)
    return lines


def _build_rich_text(text: Text, style: str = "") -> RichText:
    result = RichText(style=style, overflow="fold")
    for span in text:
        content, span_style = (span.text, _STYLES[span.style]) if isinstance(span, Styled) else (span, "")
        result.append(escape_unprintable(content).replace("\n", " "), span_style)
    return result
