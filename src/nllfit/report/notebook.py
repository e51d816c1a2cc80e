"""A model's summary as HTML, for a notebook and for the report."""

from nllfit.fits.record import Record
from nllfit.report import summary
from nllfit.report.display import as_html, html_table, html_text
from nllfit.report.estimates import sections


def model_html(record: Record) -> str:
    return "\n".join(["<div>", facts_html(record), warnings_html(record.warnings), estimates_html(record), "</div>"])


def facts_html(record: Record) -> str:
    rows = (
        f'<tr><th style="text-align:left">{heading}</th><td style="text-align:left">{html_text(text)}</td></tr>'
        for heading, text in summary.facts(record).items()
    )
    return f'<table class="facts">{"".join(rows)}</table>'


def warnings_html(warnings: list[str]) -> str:
    return "\n".join(f'<p class="warning"><strong>Warning:</strong> {html_text(text)}</p>' for text in warnings)


def estimates_html(record: Record) -> str:
    tables = (f"<h3>{html_text(title)}</h3>\n{html_table(*summary.cells(table))}" for title, table in sections(record))
    return "\n".join([*tables, as_html([*summary.legend(record), *summary.remarks(record)])])
