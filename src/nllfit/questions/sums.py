"""Weighted sums of a quantity over one block of rows, with what it takes to give their errors.

Those come from the gradient in the estimates, from an ensemble's members, or from joint draws, whichever the fit has.
All three add up across blocks, and a contrast of sums has the same contrast of them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.families.base import Family, Params
from nllfit.families.distribution import Distribution
from nllfit.fits import applying
from nllfit.fits.abilities import HasInner, HasParts, has_gradients
from nllfit.fits.bands import legal_parameters
from nllfit.fits.predictor import Draws, NormalPredictor, Uncertainty
from nllfit.fits.quantities import Of, is_parameter, of_distribution
from nllfit.fits.record import Record
from nllfit.formula.frame import Frame
from nllfit.plumbing.arrays import Floats
from nllfit.tables.table import Table

Scenario: TypeAlias = Callable[[Table], tuple[dict[str, pd.Series], Floats | float]]
"""The columns to put in place of a table's own, and what then multiplies each row's quantity."""

_DRAWS = Draws(seed=0, count=1000)
"""Enough for a standard error that is right to 2%."""
_MOST_DRAWN_ROWS = 1500
"""Over all scenarios. Joint draws of a Gaussian process cost the cube of this."""
_PROBED_ROWS = 32
_UNITLESS_STEP, _STEP_IN_ERRORS = 1e-5, 1e-3
"""For a forward difference in a linear predictor. Its bias is far below what a standard error needs."""


def as_they_are(table: Table) -> tuple[dict[str, pd.Series], float]:
    return {}, 1.0


class RowSums(NamedTuple):
    weight: float
    values: Floats
    """For each scenario."""
    moves: Floats
    """(scenarios, n): the gradient of each sum, or else how far it lies from its mean in each member or draw."""


def weighted_sums(
    record: Record, table: Table, weights: Floats, of: Of, scenarios: Sequence[Scenario]
) -> tuple[RowSums, applying.Counts]:
    """The table must have rows, and they must be complete."""
    predictor, values, moves, unfamiliar = record.fit.predictor, [], [], Counter[str]()
    steps = None
    for scenario in scenarios:
        columns, multipliers = scenario(table)
        family, frame, given = applying.read_inputs(record, table.with_columns(columns))
        unfamiliar |= applying.count_unfamiliar(record, frame)
        located, shares = predictor.locate(family, frame, uncertainty=False), weights * multipliers
        at = partial(quantity_at, record, family, given, of, located)
        found = at(located.centre)
        values.append(shares @ found)
        if has_gradients(predictor):
            steps = difference_steps(predictor, family, frame, located.centre) if steps is None else steps
            slopes = forward_slopes(at, located.centre, found, steps)
            if callable(of) and family.support.discrete:
                _require_no_steps(found, slopes)
            slopes *= shares[:, None]
            moves.append(predictor.pull_back(frame, slopes))
        elif located.centre.ndim == 3 and not isinstance(predictor, HasInner | HasParts):
            members = np.array([shares @ _plain(family, given, of, eta) for eta in located.centre.swapaxes(0, 1)])
            moves.append(members - members.mean())
    pooled = np.array(moves) if moves else _pooled_moves(record, table, weights, of, scenarios)
    return RowSums(float(weights.sum()), np.array(values), pooled), unfamiliar


def standard_errors(record: Record, moves: Floats) -> Floats:
    """Of the sums, or contrasts of them, that have these moves."""
    predictor = record.fit.predictor
    if not has_gradients(predictor):
        return np.sqrt((moves**2).mean(axis=1)) if moves.shape[1] > 1 else np.full(len(moves), np.nan)
    # Only the diagonal is wanted, so few lines are taken at a time.
    parts = np.array_split(moves, 1 + len(moves) // 64)
    return np.sqrt(np.maximum(np.concatenate([predictor.gradient_covariance(part).diagonal() for part in parts]), 0))


def quantity_at(record: Record, family: Family, given: Params, of: Of, located: Uncertainty, centre: Floats) -> Floats:
    """In each row, from the distribution that `predict` would give if its linear predictors had this centre."""
    if not is_parameter(of):
        distribution = record.fit.predictor.distribution(family, located._replace(centre=centre), given)
        return of_distribution(of, family)(distribution)
    if centre.ndim == 2:
        return _plain(family, given, of, centre)
    return np.mean([_plain(family, given, of, eta) for eta in centre.swapaxes(0, 1)], axis=0)


def _require_no_steps(found: Floats, slopes: Floats) -> None:
    if found.any() and not (found % 1).any() and slopes.any(axis=1).mean() < 0.5:
        raise InputError("That quantity moves in steps, as a count's quantiles do, so it has no standard error.")


def _plain(family: Family, given: Params, of: Of, eta: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return of_distribution(of, family)(Distribution(family, legal_parameters(family, eta) | given))


def probe(frame: Frame) -> Frame:
    """A few rows from all along a frame."""
    return frame.take(np.linspace(0, frame.n_rows - 1, min(frame.n_rows, _PROBED_ROWS)).astype(np.intp))


def difference_steps(predictor: NormalPredictor, family: Family, frame: Frame, eta: Floats) -> Floats:
    """A linear predictor that has units takes the size of its step from its standard error."""
    is_unitless = np.array([family.parameters[owner].link.unitless for owner in family.owners])
    if is_unitless.all():
        return np.full(len(is_unitless), _UNITLESS_STEP)
    covariance = predictor.uncertainty(probe(frame)).covariance
    assert covariance is not None
    errors = np.median(np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)), axis=0)
    least = np.maximum(1e-9 * np.abs(eta[:: 1 + len(eta) // _PROBED_ROWS]).mean(axis=0), 1e-150)  # Above rounding.
    return np.where(is_unitless, _UNITLESS_STEP, np.fmax(_STEP_IN_ERRORS * errors, least))


def forward_slopes(at: Callable[[Floats], Floats], eta: Floats, found: Floats, steps: Floats) -> Floats:
    slopes, moved = np.empty(eta.shape, order="F"), eta.copy(order="F")
    for j, step in enumerate(steps):
        moved[:, j] += step
        with np.errstate(invalid="ignore"):
            slopes[:, j] = (at(moved) - found) / step
        moved[:, j] = eta[:, j]
    return slopes


def _sources(record: Record, share: float = 1.0) -> Iterator[tuple[Record, float]]:
    """The fitted models within one that may be calibrated or blended, with their shares."""
    predictor = record.fit.predictor
    if isinstance(predictor, HasInner):
        yield from _sources(replace(record, fit=replace(record.fit, predictor=predictor.inner)), share)
    elif isinstance(predictor, HasParts):
        for part in predictor.parts:
            own = replace(record, family=part.family, fit=replace(record.fit, predictor=part.predictor))
            yield from _sources(own, share * part.share)
    else:
        yield record, share


def _pooled_moves(record: Record, table: Table, weights: Floats, of: Of, scenarios: Sequence[Scenario]) -> Floats:
    """The parts of a blend were fitted to much the same rows, so its variance is the mean of theirs, and no less."""
    sources = [(own, share) for own, share in _sources(record) if own.family == record.family or not is_parameter(of)]
    shares = np.array([share for _, share in sources])
    scales = np.sqrt(len(sources) * shares / shares.sum())
    return np.hstack(
        [
            scale * _drawn_moves(own, table, weights, of, scenarios)
            for (own, _), scale in zip(sources, scales, strict=True)
        ]
    )


def _drawn_moves(record: Record, table: Table, weights: Floats, of: Of, scenarios: Sequence[Scenario]) -> Floats:
    """From some of the rows, with every scenario in one table so that they are all drawn jointly."""
    count = max(_MOST_DRAWN_ROWS // len(scenarios), 1)
    if table.n_rows > count:
        chosen = np.random.default_rng(0).choice(table.n_rows, count, p=weights / weights.sum())
        table, weights = table.take(chosen), np.full(count, weights.sum() / count)
    changes = [scenario(table) for scenario in scenarios]
    stacked = table.take(np.tile(np.arange(table.n_rows), len(scenarios))).with_columns(
        {name: pd.concat([columns[name] for columns, _ in changes], ignore_index=True) for name in changes[0][0]}
    )
    shares = np.array([weights * multipliers for _, multipliers in changes])
    joint = applying.predict(record, stacked, uncertainty=True).joint
    if joint is None:
        return np.zeros((len(scenarios), _DRAWS.count))
    drawn = (of_distribution(of, part.family)(part) for part in joint(_DRAWS.shared(), _DRAWS.count))
    # A row that one part of a blend cannot predict adds nothing to that part's uncertainty.
    sums = np.hstack(
        [np.einsum("dsr,sr->sd", np.where(np.isnan(x), 0, x).reshape(-1, *shares.shape), shares) for x in drawn]
    )
    return sums - sums.mean(axis=1, keepdims=True)
