"""Each input column's share of a linear predictor, in each row.

Shares are Shapley values (Štrumbelj and Kononenko, Knowl. Inf. Syst. 2014): what a column adds, on average, as a row of
the background is turned into this one a column at a time. Those of a sum are the sum of its terms' own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nllfit.errors import InputError, unknown
from nllfit.fits import applying
from nllfit.fits.abilities import HasContributions, HasTerms, Summand, innermost, summands
from nllfit.fits.record import Record
from nllfit.formula.frame import read_frame
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.questions.columns import kept_rows
from nllfit.tables.table import Table

_BACKGROUND_ROWS = (16, 200)
"""The fewest and the most that stand for a background."""
_MODEL_EVALUATIONS, _TERM_EVALUATIONS = 3_000_000, 50_000_000
"""Of single rows. Within those limits, the background has as many rows as keep the work below this."""
_AT_ONCE = 200_000

Shares = tuple[Floats | float, dict[str, Floats]]


def explain(record: Record, data: Any, of: str | None, background: Any) -> tuple[pd.DataFrame, str | None]:
    """With a warning, if there is one to give."""
    predictor, labels = innermost(record.fit.predictor), record.family.labels
    record = replace(record, fit=replace(record.fit, predictor=predictor))
    if (of := labels[0] if of is None else of) not in labels:
        raise unknown("parameter", of, labels)
    index, frame = labels.index(of), read_frame(applying.open_inputs(record, data), predictor.variables)
    names = list(dict.fromkeys(name for variable in frame.values for name in variable.columns))
    if "baseline" in names:
        raise InputError("An input is called 'baseline', which is the name of the table's first column. Rename it.")
    table, warning = kept_rows(frame.table, frame), None
    baseline: Floats | float
    shares: dict[str, Floats]
    if not frame.n_rows:
        baseline, shares = 0.0, {}
    elif isinstance(predictor, HasContributions) and background is None:
        baseline, shares = predictor.contributions(read_frame(table, predictor.variables), index)
    else:
        if background is None and frame.n_rows == 1:
            warning = "A row is explained against the others, and there are none. Give some as background=."
        others = read_frame(*_background(record, data if background is None else background))
        if not others.n_rows:
            raise InputError("No row of the background has all of the model's inputs and some weight.")
        baseline, shares = _against(record, index, names, table, kept_rows(others.table, others), others.weights)
    columns = {"baseline": baseline} | {name: shares.get(name, 0.0) for name in names}
    whole = {name: frame.spread_out(np.zeros(frame.n_rows) + values) for name, values in columns.items()}
    return pd.DataFrame(whole, frame.table.index), warning


def _background(record: Record, data: Any) -> tuple[Table, Any, str | None]:
    table = applying.open_inputs(record, data)
    return table, record.fit.predictor.variables, record.weights if record.weights in table.names else None


def _against(record: Record, index: int, names: list[str], table: Table, others: Table, weights: Floats) -> Shares:
    predictor = record.fit.predictor
    if not isinstance(predictor, HasTerms):
        return _shapley(partial(_linear_predictor, record, index), names, table, others, weights, _MODEL_EVALUATIONS)
    baseline: Floats | float = 0.0
    shares = dict.fromkeys(names, np.zeros(table.n_rows))
    for summand in (each for each in summands(predictor) if each.linear_predictor == index):
        own = [name for name in summand.columns if name in shares]
        part, more = _shapley(partial(_of_summand, summand), own, table, others, weights, _TERM_EVALUATIONS)
        baseline, shares = baseline + part, shares | {name: shares[name] + more[name] for name in more}
    return baseline, shares


def _of_summand(summand: Summand, table: Table) -> Floats:
    return summand(read_frame(table, summand.variables))


def _linear_predictor(record: Record, index: int, table: Table) -> Floats:
    """An ensemble's is the mean of its members'."""
    predictor, family = record.fit.predictor, record.family
    centre = predictor.locate(family, read_frame(table, predictor.variables), uncertainty=False).centre
    return centre[:, index] if centre.ndim == 2 else centre[:, :, index].mean(axis=1)


def _shapley(
    function: Callable[[Table], Floats], names: list[str], table: Table, others: Table, weights: Floats, budget: int
) -> Shares:
    """Each row of the background is turned in a random order of the columns, and in its reverse.

    That is exact for that row unless three columns interact (Mitchell and others, JMLR 2022).
    """
    own, theirs = function(table), function(others)
    if len(names) < 2:
        baseline = float(np.average(theirs, weights=weights))
        return baseline, dict.fromkeys(names, own - baseline)
    count = int(np.clip(budget // (2 * len(names) * table.n_rows), *_BACKGROUND_ROWS))
    chosen, chances = _representatives(theirs, weights, count)
    rng = np.random.default_rng(0)
    ranks = np.array([rng.permutation(len(names)) for _ in chosen])
    ranks, chosen, chances = np.r_[ranks, len(names) - 1 - ranks], np.tile(chosen, 2), np.tile(chances / 2, 2)
    columns = [_joined(table, others.take(chosen), name) for name in names]

    def of_rows(rows: Ints) -> Floats:
        before, shares = theirs[chosen, None], np.zeros((len(names), len(rows)))
        for step in range(len(names)):
            sources = np.where((ranks <= step).T[:, :, None], rows, table.n_rows + np.arange(len(ranks))[:, None])
            mixed = Table(names, lambda j, at=sources: columns[j](at[j].ravel()), len(ranks) * len(rows))  # type: ignore[misc]
            after = function(mixed).reshape(len(ranks), -1) if step < len(names) - 1 else own[rows]
            shares += ((ranks == step).T * chances) @ (after - before)
            before = after
        return shares

    size = max(_AT_ONCE // (len(ranks) * max(len(names) // 20, 1)), 1)
    shares = np.hstack([of_rows(np.arange(table.n_rows)[first : first + size]) for first in range(0, len(own), size)])
    return float(chances @ theirs[chosen]), dict(zip(names, shares, strict=True))


def _representatives(values: Floats, weights: Floats, count: int) -> tuple[Ints, Floats]:
    """Rows and their chances: all, or so many at even quantiles of these values, which keeps their mean."""
    if len(values) <= count:
        return np.arange(len(values)), weights / weights.sum()
    order = np.argsort(values, kind="stable")
    marks = (np.arange(count) + 0.5) * weights.sum() / count
    return order[np.searchsorted(weights[order].cumsum(), marks)], np.full(count, 1 / count)


def _joined(table: Table, others: Table, name: str) -> Callable[[Ints], Any]:
    """A way to take any rows of one table's column followed by the other's."""
    parts = [each.column(name) for each in (table, others)]
    if parts[0].ndim > 1:
        return (sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)).__getitem__
    column = pd.concat(map(pd.Series, parts), ignore_index=True)
    values = (column.astype("category") if table.is_factor(name) else column).array
    return lambda rows: pd.Series(values.take(rows))
