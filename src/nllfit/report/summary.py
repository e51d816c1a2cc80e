"""A model as plain text."""

import math
from collections.abc import Iterator
from typing import Any

from nllfit.families.support import BINARY
from nllfit.fits.record import Estimates, Record
from nllfit.report.display import aligned, finite, number, paragraph, printable

_MOST_ROWS = 200
_HEADINGS = {"lower": "lower 95%", "upper": "upper 95%"}


class Text(str):
    """A string that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def marginal(record: Record) -> tuple[float, float]:
    """The log-likelihood with any random effects integrated out, and its degrees of freedom."""
    fit = record.fit
    if fit.marginal_loglik is None or fit.marginal_df is None:
        return fit.loglik, fit.edf
    return fit.marginal_loglik, fit.marginal_df


def criteria(record: Record) -> dict[str, float]:
    loglik, df = marginal(record)
    of_mixed = {} if record.fit.marginal_loglik is None else {"marginal_loglik": loglik, "marginal_df": df}
    return {
        "loglik": record.fit.loglik,
        "edf": record.fit.edf,
        **of_mixed,
        "aic": 2 * (df - loglik),
        "bic": math.log(record.total_weight) * df - 2 * loglik,
    }


def facts(record: Record) -> dict[str, str]:
    """The summary's opening lines, by heading."""
    links = ", ".join(f"{parameter.name}: {parameter.link.name}" for parameter in record.family.parameters)
    total = f", with weights totalling {record.total_weight:,.10g}" * (record.total_weight != record.n_rows)
    evidence = "" if record.fit.log_evidence is None else f", log evidence {record.fit.log_evidence:.2f}"
    lines = {"Fit": "log-likelihood {loglik:.2f}, edf {edf:.4g}, AIC {aic:.2f}, BIC {bic:.2f}" + evidence}
    if record.fit.marginal_loglik is not None:
        lines = {
            "Marginal": "log-likelihood {marginal_loglik:.2f}, df {marginal_df:.4g}, AIC {aic:.2f}, BIC {bic:.2f}",
            "Fit": "given the effects: log-likelihood {loglik:.2f}, edf {edf:.4g}",
        }
    return {
        "Formula": record.formula,
        "Family": f"{record.family} (links {links})",
        "Method": f"{record.method}, {record.fit.status}",
        "Rows": f"{record.n_rows:,}{total}",
        **{heading: line.format(**criteria(record)) for heading, line in lines.items()},
    }


def remarks(record: Record) -> Iterator[str]:
    name, family = record.response.name, record.family
    if record.response.is_transformed:
        yield f"The response is {name}: predictions, intervals and scores are all on that scale."
    if family.support is BINARY:
        counted = " (true)" if family.levels[1] == 1 else ", which counts as 1"
        yield f"{family.parameters[0].name} is the chance that {name} is {family.levels[1]!r}{counted}."
    elif family.has_classes and not family.ordered:
        yield f"The reference class of {name} is {family.levels[0]!r}."
    yield from record.fit.notes


def is_shown(title: str, table: Estimates) -> bool:
    return bool(table.terms) and title != "group_effects"


def summarise(record: Record, with_warnings: bool = True) -> Text:
    sections = ["\n".join(f"{heading:<9}{printable(text)}" for heading, text in facts(record).items())]
    sections += [aligned(cells(table), 2) for title, table in record.fit.tables.items() if is_shown(title, table)]
    closing = [*remarks(record), *(f"Warning: {warning}" for warning in record.warnings if with_warnings)]
    sections.append("\n".join(map(paragraph, closing)))
    return Text("\n\n".join(filter(None, sections)))


def as_object(record: Record) -> dict[str, Any]:
    """The summary as values that JSON can hold."""

    def rows(table: Estimates) -> list[dict[str, Any]]:
        return [
            {"parameter": parameter, **({"group": table.groups[row]} if table.groups else {}), "term": term}
            | {name: finite(float(values[row])) for name, values in table.columns.items()}
            for row, (parameter, term) in enumerate(zip(table.parameters, table.terms, strict=True))
        ]

    return {
        "formula": record.formula,
        "family": repr(record.family),
        "method": record.method,
        "status": record.fit.status,
        "n_rows": record.n_rows,
        "total_weight": record.total_weight,
        **{name: finite(value) for name, value in criteria(record).items()},
        "log_evidence": finite(record.fit.log_evidence),
        **{title: rows(table) for title, table in record.fit.tables.items()},
        "warnings": record.warnings,
    }


def cells(table: Estimates) -> list[list[str]]:
    """A heading and a line for each row, with a line of dots for the middle of a long table."""
    shown = min(len(table.terms), _MOST_ROWS)
    columns = {
        name: values for name, values in table.columns.items() if not all(map(math.isnan, values)) or name == "estimate"
    }
    lines = [["parameter", "term", *(_HEADINGS.get(name, name) for name in columns)]]
    # A long table loses its middle, so that the last parameters still show.
    for row in (
        [*range(shown - 20), *range(len(table.terms) - 20, len(table.terms))] if shown == _MOST_ROWS else range(shown)
    ):
        is_first = row == 0 or table.parameters[row] != table.parameters[row - 1]
        numbers = (number(values[row], name) for name, values in columns.items())
        term = f"{table.groups[row]}: {table.terms[row]}" if table.groups else table.terms[row]
        lines.append([printable(table.parameters[row]) * is_first, printable(term), *numbers])
    if shown < len(table.terms):
        lines.insert(-20, ["...", f"{len(table.terms) - shown:,} more rows", *[""] * len(columns)])
    return lines
