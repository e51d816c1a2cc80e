"""Sentences and tables of results, as plain text, HTML or JSON. Whatever they hold stays text."""

import math
import textwrap
from collections.abc import Iterable
from html import escape
from itertools import groupby
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from nllfit.tables.columns import as_level
from nllfit.tables.header import distinct_names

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


def _keys(table: pd.DataFrame) -> list[tuple[str, list[Any]]]:
    """Each named level of the index, with its values."""
    named = [(place, name) for place, name in enumerate(table.index.names) if name is not None]
    return [(str(name), list(map(as_level, table.index.get_level_values(place)))) for place, name in named]


def _flat(table: pd.DataFrame, keys: list[tuple[str, list[Any]]]) -> dict[str, list[Any]]:
    """The results keep their names, even where a user's column has one of them."""
    names = distinct_names([*table.columns, *(name for name, _ in keys)])[len(table.columns) :]
    return {name: values for name, (_, values) in zip(names, keys, strict=True)} | table.to_dict("list")


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """For JSON: each row, with its index."""
    columns = _flat(table, _keys(table))
    return [
        {name: finite(value) if isinstance(value, float) else value for name, value in zip(columns, row, strict=True)}
        for row in zip(*columns.values(), strict=True)
    ]


def as_arrow(table: pd.DataFrame) -> pa.Table:
    """For a file. An index may mix words and numbers, so it becomes text."""
    columns = _flat(table, [(name, list(map(str, values))) for name, values in _keys(table)])
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})


def indexed_cells(table: pd.DataFrame) -> tuple[list[list[str]], int]:
    """A heading and a line for each row, and how many of their cells are its index."""
    keys = _keys(table)
    columns = [[name, *(number(v) if isinstance(v, float) else str(v) for v in values)] for name, values in keys]
    for column in columns[:-1]:  # An outer key is written once for its run.
        column[1:] = [cell if row == 0 or cell != column[row] else "" for row, cell in enumerate(column[1:])]
    columns += [[str(name), *(number(value, str(name)) for value in values)] for name, values in table.items()]
    return [list(map(printable, line)) for line in zip(*columns, strict=True)], len(keys)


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
    if column in ("df", "residual_df"):
        return "" if value > 1e8 else f"{value:.0f}" if value >= 1000 else f"{value:.4g}"
    if column == "ratio":
        return f"{value:.4g}"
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
