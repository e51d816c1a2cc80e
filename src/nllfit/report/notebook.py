"""A model's summary as HTML, for a notebook and for the report."""

from nllfit.fits.record import Record
from nllfit.report import summary
from nllfit.report.display import as_html, html_table, html_text


def model_html(record: Record) -> str:
    return "\n".join(["<div>", facts_html(record), warnings_html(record), estimates_html(record), "</div>"])


def facts_html(record: Record) -> str:
    rows = (
        f'<tr><th style="text-align:left">{heading}</th><td style="text-align:left">{html_text(text)}</td></tr>'
        for heading, text in summary.facts(record).items()
    )
    return f'<table class="facts">{"".join(rows)}</table>\n{as_html(summary.remarks(record))}'


def warnings_html(record: Record) -> str:
    return "\n".join(f'<p class="warning"><strong>Warning:</strong> {html_text(text)}</p>' for text in record.warnings)


def estimates_html(record: Record) -> str:
    tables = record.fit.tables.items()
    return "\n".join(html_table(summary.cells(table), 2) for title, table in tables if summary.is_shown(title, table))
