"""Sentences and tables of results, as plain text, HTML or JSON. Whatever they hold stays text."""

import math
import textwrap
from collections.abc import Iterable
from html import escape
from itertools import groupby
from typing import Any, TypeAlias

import pandas as pd

Block: TypeAlias = str | pd.DataFrame


def as_text(blocks: Iterable[Block]) -> str:
    paragraphs = []
    for are_sentences, run in groupby(blocks, key=lambda block: isinstance(block, str)):
        shown = (paragraph(block) if are_sentences else aligned(_cells(block), 1) for block in run)
        paragraphs.append("\n".join(shown))
    return "\n\n".join(paragraphs)


def as_html(blocks: Iterable[Block]) -> str:
    return "\n".join(
        f"<p>{html_text(block)}</p>" if isinstance(block, str) else html_table(_cells(block), 1) for block in blocks
    )


def as_object(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    return {
        name: {column: finite(value) for column, value in row.items()} for name, row in table.to_dict("index").items()
    }


def finite(value: float | None) -> float | None:
    """A number that JSON can hold."""
    return value if value is not None and math.isfinite(value) else None


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 100)


def printable(text: str) -> str:
    """Text from a user's table, without the control characters that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float, column: str = "") -> str:
    if math.isnan(value):
        return "NaN" if column == "estimate" else ""
    if column == "p_value":
        return "<1e-16" if value < 1e-16 else f"{value:.2g}"
    if column == "edf":
        return f"{value:.2f}"
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e10 else f"{value:.5g}"


def aligned(lines: list[list[str]], text_columns: int) -> str:
    """Cells in columns. Those after `text_columns` hold numbers."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def html_text(text: str) -> str:
    # A notebook would typeset what stands between two dollar signs, but not across elements.
    return escape(printable(text)).replace("$", "<span>$</span>")


def html_table(lines: list[list[str]], text_columns: int) -> str:
    """The first line is the heading. The columns after `text_columns` hold numbers."""

    def row(cells: list[str], tag: str) -> str:
        sides = ["left"] * text_columns + ["right"] * (len(cells) - text_columns)
        pairs = zip(cells, sides, strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{s}">{html_text(c)}</{tag}>' for c, s in pairs) + "</tr>"

    body = "\n".join(row(cells, "td") for cells in lines[1:])
    return f'<div class="table"><table><thead>{row(lines[0], "th")}</thead><tbody>\n{body}\n</tbody></table></div>'


def _cells(table: pd.DataFrame) -> list[list[str]]:
    def cell(value: float, column: str) -> str:
        if column == "rows":
            return f"{value:,}"
        return number(float(f"{value:.2g}") if column.endswith("std_error") else value)

    rows = table.to_dict("index").items()
    return [
        [table.index.name, *table.columns],
        *([printable(name), *(cell(value, column) for column, value in row.items())] for name, row in rows),
    ]
