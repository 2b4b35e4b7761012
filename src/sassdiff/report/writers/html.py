"""Renders a self-contained HTML page: the summary as markup, and each kernel as data that is rendered on demand."""

import base64
import hashlib
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from sassdiff.model.inspection import Inspection
from sassdiff.model.result import Log, Report
from sassdiff.report.document import Block, BulletList, Heading, Paragraph, Styled, Table, Text
from sassdiff.report.writers import html_data
from sassdiff.report.writers.json import render_json
from sassdiff.runtime.sanitization import escape_unprintable

_HEADER_BLOCK_COUNT = 2
_SCRIPTS = ("elements.js", "url_state.js", "code.js", "cost_map.js", "detail.js", "main.js")


def render_html(blocks: list[Block], result: Report | Log | Inspection) -> str:
    def read_asset(name: str) -> str:
        return files(__package__).joinpath("page", name).read_text("utf-8")

    script = "".join(map(read_asset, _SCRIPTS))
    return Template(read_asset("page.html")).substitute(
        style=read_asset("page.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        opening="\n".join(map(_render_block, blocks[:_HEADER_BLOCK_COUNT])),
        summary="\n".join(map(_render_block, blocks[_HEADER_BLOCK_COUNT:])),
        data=render_json(_build_viewer_data(result) | {"hasFailed": result.exit_code == 2}).replace("<", "\\u003c"),
    )


def _build_viewer_data(result: Report | Log | Inspection) -> html_data.Json:
    if isinstance(result, Inspection):
        return html_data.build_inspection_data(result)
    return html_data.build_comparison_data(result) if isinstance(result, Report) else html_data.build_empty_data()


def _render_block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return f"<p>{_render_inline(block.text)}</p>"
    if isinstance(block, Heading):
        button = "" if block.group_index is None else f' <button data-group="{block.group_index}">Show kernels</button>'
        return f"<h3>{_render_inline(block.text)}{button}</h3>"
    if isinstance(block, BulletList):
        return f"<ul>{''.join(f'<li>{_render_inline(item)}</li>' for item in block.items)}</ul>"
    if isinstance(block, Table):
        return _render_table(block)
    css_classes = {"-": "removed", "+": "added"} if block.language == "diff" else {}
    lines = (f'<span class="{css_classes.get(line[:1], "")}">{_render_inline([line])}</span>' for line in block.lines)
    return f"<pre>{''.join(lines)}</pre>"


def _render_table(table: Table) -> str:
    css_classes = ["text" if column < table.text_column_count else "number" for column in range(len(table.header))]

    def render_row(tag: str, cells: Sequence[Text]) -> str:
        pairs = zip(css_classes, cells, strict=True)
        return (
            "<tr>"
            + "".join(f'<{tag} class="{css_class}">{_render_inline(cell)}</{tag}>' for css_class, cell in pairs)
            + "</tr>"
        )

    header = render_row("th", [[title] for title in table.header])
    return f"<div class=wide><table>{header}{''.join(render_row('td', cells) for cells in table.rows)}</table></div>"


def _render_inline(text: Text) -> str:
    fragments = []
    for span in text:
        content = (
            escape(escape_unprintable(span.text if isinstance(span, Styled) else span))
            .replace("##", "#&#35;")
            .replace("\n", "&#10;")
        )
        tag = "code" if isinstance(span, Styled) and span.style == "code" else "strong"
        fragments.append(f'<{tag} class="{span.style}">{content}</{tag}>' if isinstance(span, Styled) else content)
    return "".join(fragments)
