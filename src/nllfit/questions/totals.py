"""The distribution of a sum over rows, which share the uncertainty about the estimates.

A few rows are simply drawn, many times. Of many rows, `portfolio.py` keeps a summary of fixed size to draw from.
"""

from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from nllfit.errors import InputError
from nllfit.families.distribution import Distribution
from nllfit.families.support import COUNT, NON_NEGATIVE, POSITIVE, REAL, Support
from nllfit.fits import applying
from nllfit.fits.record import Record
from nllfit.formula.frame import Variable
from nllfit.learning.recalibration.derived import Derived
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.checking import require_whole
from nllfit.questions.columns import AskedRows, kept_rows, part_of, predictable, unfamiliar_gaps
from nllfit.questions.compound import of_one_claim
from nllfit.questions.portfolio import DRAWS, Book, Portfolio
from nllfit.questions.tabulated import Tabulated, TabulatedCdf
from nllfit.tables.memory import from_pandas
from nllfit.tables.table import Table

_MOST_DRAWN = 1000
"""Up to so many observations, each of them is drawn."""
_VALUES = 20_000_000
"""Draws times observations."""
_SLICE = 131_072
_KNOTS = 400


def total(
    record: Record, severity: Record | None, data: Any, weights: Any, seed: int
) -> tuple[Distribution, applying.Counts]:
    require_whole("The seed", seed, 0)
    if record.family.has_classes and not record.family.is_binary:
        raise InputError("Classes have no total. For the share of one, use average with its parameter as `of`.")
    severity = severity and of_one_claim(record, severity)
    rows = AskedRows.open([record, *filter(None, [severity])], data, weights)
    found = rows.tables.total(partial(_of_block, record, severity, rows.weights, seed))
    if not found.observations:
        raise InputError("No row has all of the model's inputs and some weight, so there is nothing to add up.")
    rng = np.random.default_rng(seed)
    if found.observations <= _MOST_DRAWN and not found.portfolios:
        draws, mean = _drawn(_joined(found.books), found.observations, rng)
    else:
        portfolios = [*found.portfolios, *([Portfolio.of(_joined(found.books), seed)] if found.books else [])]
        draws, mean = Portfolio.joined(portfolios).draw(record, severity, rng)
    support = _support(severity or record, draws, is_whole=not found.fractional)
    curve = _curve(draws, support)
    variances = np.array([draws.var() if np.isfinite(mean) else np.inf])
    family = Tabulated("total", support, lambda _: [curve], np.array([mean]), variances)
    return Distribution(family, {"row": np.zeros(1)}), found.unfamiliar


class _Found(NamedTuple):
    """What adds up across blocks."""

    observations: float
    fractional: int
    """How many blocks have a y that need not be whole, even if the family is of counts."""
    books: list[Book]
    """Those of a block with few rows, as they are."""
    portfolios: list[Portfolio]
    unfamiliar: applying.Counts


def _of_block(record: Record, severity: Record | None, weights: Any, seed: int, table: Table) -> _Found:
    records = list(filter(None, [record, severity]))
    frame = predictable(records, table, weights)
    if not frame.n_rows:
        return _Found(0, 0, [], [], Counter())
    unfamiliar = unfamiliar_gaps(record, frame) + applying.count_unfamiliar(record, frame, with_dropped=False)
    frequencies, sizes = np.asarray(frame.weights), np.ones(frame.n_rows)
    counts = frame.values.get(Variable(record.response.parts.get("mean_of", ""), dispensable=True))
    is_average = counts is not None
    if counts is not None and np.array_equal(counts, frequencies):  # Each row is the sum of what it is an average of.
        frequencies, sizes, is_average = sizes, frequencies, False
    book = Book(record, severity, kept_rows(table, frame), frequencies, sizes)
    observations = frequencies.sum()
    if severity and observations <= _MOST_DRAWN:
        observations *= max(applying.predict(record, book.table).quantile(1 - 1e-6).max(), 1)
    # Each draw of a blend or a calibrated model takes a search for a quantile, which is too slow for so many.
    is_searched = any(isinstance(applying.predict(each, book.table.take(np.arange(1))), Derived) for each in records)
    if observations <= _MOST_DRAWN and not (frequencies % 1).any() and not is_searched:
        return _Found(observations, int(is_average), [book], [], unfamiliar)
    slices = np.array_split(np.arange(frame.n_rows), 1 + frame.n_rows // _SLICE)
    books = (book._replace(table=part_of(book.table, at), weights=frequencies[at], sizes=sizes[at]) for at in slices)
    portfolio = Portfolio.joined(Portfolio.of(each, seed) for each in books)
    return _Found(observations, int(is_average), [], [portfolio], unfamiliar)


def _joined(books: list[Book]) -> Book:
    if len(books) == 1:
        return books[0]
    tables = [pd.DataFrame({name: book.table.column(name) for name in book.table.names}) for book in books]
    return books[0]._replace(
        table=from_pandas(pd.concat(tables, ignore_index=True)),
        weights=np.concatenate([book.weights for book in books]),
        sizes=np.concatenate([book.sizes for book in books]),
    )


def _drawn(book: Book, observations: float, rng: np.random.Generator) -> tuple[Floats, float]:
    """Draws of the total, and its mean."""
    rows = np.arange(book.table.n_rows).repeat(book.weights.astype(np.intp))
    table, count = book.table.take(rows), int(min(_VALUES // observations, DRAWS))
    predicted = applying.predict(book.record, table, uncertainty=True)
    values, means = predicted.sample(count, rng), predicted.mean()
    if book.severity:
        sizes, costs = applying.predict(book.severity, table, uncertainty=True), []
        # All the claims of one draw share its estimates.
        for part in sizes.joint(rng, count) if sizes.joint else [sizes]:
            claims, values = np.split(values, [len(part) // len(rows) if sizes.joint else count])
            is_made = np.arange(max(claims.max(), 1))[:, None, None] < claims.reshape(-1, len(part))
            drawn = part.quantile(np.where(is_made, rng.random(is_made.shape), np.nan))
            costs.append(np.nansum(drawn, axis=0).reshape(claims.shape))
        values, means = np.vstack(costs), means * sizes.mean()
    return values @ book.sizes[rows], float(means @ book.sizes[rows])


def _support(record: Record, draws: Floats, is_whole: bool) -> Support:
    own = record.family.support
    if own.lower < 0:
        return REAL
    return COUNT if own.discrete and is_whole else NON_NEGATIVE if draws.min() <= 0 else POSITIVE


def _curve(draws: Floats, support: Support) -> TabulatedCdf:
    """Through the draws' own CDF, at even steps of the normal score so that the density is not mere noise."""
    ordered = np.sort((np.round(draws) if support.discrete else draws).clip(support.lower))
    reach = special.ndtri(1 / len(ordered))
    y = np.unique(np.quantile(ordered, [0, *special.ndtr(np.linspace(reach, -reach, _KNOTS)), 1], method="nearest"))
    if support.discrete and np.ptp(y) < 10 * _KNOTS:
        y = np.arange(y[0], y[-1] + 1)
    return TabulatedCdf(y, np.searchsorted(ordered, y, side="right") / len(ordered))
