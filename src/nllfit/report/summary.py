"""A model as plain text."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from nllfit.errors import listed
from nllfit.fits.abilities import HasTerms
from nllfit.fits.applying import reference_levels
from nllfit.fits.record import Estimates, Record
from nllfit.report import estimates
from nllfit.report.display import aligned, as_records, finite, indexed_cells, paragraph, printable

_MOST_ROWS, _LAST_ROWS = 200, 20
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
    if family.is_binary:
        counted = " (true)" if family.levels[1] == 1 else ", which counts as 1"
        yield f"{family.parameters[0].name} is the chance that {name} is {family.levels[1]!r}{counted}."
    elif family.has_classes and not family.ordered:
        yield f"The reference class of {name} is {family.levels[0]!r}."
    yield from record.fit.notes


def legend(record: Record) -> Iterator[str]:
    """What it takes to read the table of coefficients."""
    if not isinstance(record.fit.predictor, HasTerms):
        return
    if references := reference_levels(record):
        yield f"Reference levels: {listed((f'{name} = {level}' for name, level in references.items()), 50)}."
    with_ratios = set(estimates.ratios(record).index.get_level_values(0))
    kinds = [estimates.ratio_name(p) or "" for p in record.family.parameters if with_ratios & set(p.labels)]
    if kinds:
        yield f"The ratio is exp(estimate), by which a rise of 1 multiplies {' or '.join(kinds)}."


def summarise(record: Record, with_warnings: bool = True) -> Text:
    sections = ["\n".join(f"{heading:<9}{printable(text)}" for heading, text in facts(record).items())]
    sections += [f"{title}\n{aligned(*cells(table))}" for title, table in estimates.sections(record)]
    warnings = (f"Warning: {warning}" for warning in record.warnings if with_warnings)
    sections.append("\n".join(map(paragraph, [*legend(record), *remarks(record), *warnings])))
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
        "constants": as_records(estimates.constants(record)),
        "reference_levels": reference_levels(record),
        "warnings": record.warnings,
    }


def cells(table: pd.DataFrame) -> tuple[list[list[str]], int]:
    """As `indexed_cells`, without empty columns. A long table loses its middle, so that its last parameters show."""
    table = table.loc[:, table.notna().any() | (table.columns == "estimate")]
    hidden = max(len(table) - _MOST_ROWS, 0)
    parts = [table.iloc[: _MOST_ROWS - _LAST_ROWS], table.iloc[-_LAST_ROWS:]] if hidden else [table]
    lines, text_columns = indexed_cells(parts[0])
    if hidden:
        lines += [["...", f"{hidden:,} more rows", *[""] * (len(lines[0]) - 2)], *indexed_cells(parts[1])[0][1:]]
    lines[0] = [_HEADINGS.get(name, name) for name in lines[0]]
    return lines, text_columns
