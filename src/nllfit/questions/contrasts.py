"""How an average changes from one level of a factor to another, or along a number."""

import re
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.fits.abilities import has_gradients
from nllfit.fits.applying import Counts, known_levels, reference_levels
from nllfit.fits.quantities import Of, check_level
from nllfit.fits.record import Record
from nllfit.plumbing.arrays import Floats
from nllfit.questions.averages import Averages, Names, as_names, setting
from nllfit.questions.columns import AskedRows, ColumnSummary, require_input
from nllfit.questions.intervals import multiple, two_sided
from nllfit.questions.sums import Scenario
from nllfit.tables.table import Table

MOST_PAIRED_LEVELS = 50
_FINE_STEP, _COARSE_STEP = 1e-4, 0.1
"""In standard deviations of the column: for a derivative, and for a prediction that may move in jumps."""
_JUMPS = re.compile(r"[<>%]|[=!]=|//|\b(floor|ceil|round|sign|cut)\(")


class _Differences(NamedTuple):
    """(groups, contrasts), with their moves. For ratios, they are differences of logs."""

    values: Floats
    moves: Floats


def contrast(
    record: Record, data: Any, column: str, of: Of, ratio: bool, pairs: bool, by: Names, weights: Any, level: float
) -> tuple[pd.DataFrame, Counts]:
    check_level(level)
    require_input(record, column)
    by, known = as_names(by, "by"), known_levels(record)
    rows = AskedRows.open([record], data, weights, by, supplied=known.keys() & {column})
    survey = None if column in known else ColumnSummary.of(rows, column)
    levels = list(known[column]) if survey is None else survey.levels
    if levels is None:
        assert survey is not None
        if pairs:
            raise InputError(f"{column!r} is a number, so it has a slope, and no pairs of levels.")
        found = Averages.of(record, rows, of, _slope_scenarios(record, column, survey.numbers, ratio), [column], by)
        differences, index = _slopes(found, ratio), found.index(by, [] if by else ["slope"], [() if by else (column,)])
    else:
        compared = _compared(record, column, levels, pairs)
        found = Averages.of(record, rows, of, [setting({column: each}) for each in levels], [column], by)
        differences = _between(found, compared, ratio)
        keys = [(levels[one], levels[other])[: 1 + pairs] for one, other in compared]
        index = found.index(by, [column, "versus"][: 1 + pairs], keys)

    estimates, (errors, degrees) = differences.values.ravel(), found.errors(differences.moves)
    with np.errstate(all="ignore"):
        statistics = np.where(estimates == 0, 0, estimates / errors)
    p_values, multiples = two_sided(statistics, degrees), multiple(level, degrees)
    if pairs and levels is not None and len(levels) > 2:
        p_values, multiples = _tukey(statistics, degrees, len(levels), level)
    lower, upper = estimates - multiples * errors, estimates + multiples * errors
    if ratio:
        estimates, errors, lower, upper = np.exp(estimates), np.exp(estimates) * errors, np.exp(lower), np.exp(upper)
    columns = {"estimate": estimates, "std_error": errors, "lower": lower, "upper": upper, "p_value": p_values}
    return pd.DataFrame(columns, index), found.unfamiliar


def _compared(record: Record, column: str, levels: list[Any], pairs: bool) -> list[tuple[int, int]]:
    """The places of each level and of the one that it is compared with."""
    if len(levels) < 2:
        raise InputError(f"{column!r} has only the level {levels[0]!r}, so there is nothing to compare.")
    if not pairs:
        reference = levels.index(reference_levels(record).get(column, levels[0]))
        return [(place, reference) for place in range(len(levels)) if place != reference]
    if len(levels) > MOST_PAIRED_LEVELS:
        raise InputError(f"{column!r} has {len(levels):,} levels. All pairs are given for up to {MOST_PAIRED_LEVELS}.")
    return [(later, earlier) for earlier, later in combinations(range(len(levels)), 2)]


def _between(found: Averages, compared: list[tuple[int, int]], ratio: bool) -> _Differences:
    values, moves = found.values, found.moves
    if ratio:
        _require_positive(values)
        values, moves = np.log(values), moves / values[:, :, None]
    one, other = np.transpose(compared)
    return _Differences(values[:, one] - values[:, other], moves[:, one] - moves[:, other])


def _slopes(found: Averages, ratio: bool) -> _Differences:
    """The ratio is for a rise of 1, so its log is the average slope over the average."""
    slopes, moves = found.values[:, 1:2] - found.values[:, :1], found.moves[:, 1:2] - found.moves[:, :1]
    if not ratio:
        return _Differences(slopes, moves)
    _require_positive(averages := found.values[:, 2:])
    relative = slopes / averages
    return _Differences(relative, (moves - relative[:, :, None] * found.moves[:, 2:]) / averages[:, :, None])


def _require_positive(averages: Floats) -> None:
    if (averages <= 0).any():
        raise InputError(f"A ratio needs averages above 0, and one is {averages.min():.4g}. Leave out ratio=True.")


def _slope_scenarios(record: Record, column: str, values: Floats, ratio: bool) -> list[Scenario]:
    """Each row a step down and a step up, over the distance between the two. A ratio also needs it where it is."""
    spread = values.std() or abs(values[0]) or 1.0
    variables = [variable for variable in record.fit.predictor.variables if column in variable.columns]
    has_jumps = any(variable.kind == "labels" or _JUMPS.search(variable.code) for variable in variables)
    is_smooth = has_gradients(record.fit.predictor) and not has_jumps
    step = _COARSE_STEP * spread if (values % 1).any() else np.ceil(_COARSE_STEP * spread)
    # A coarse step stays within the data, beyond which an expression or a level may not exist.
    low, high = (values.min(), values.max()) if np.ptp(values) else (-np.inf, np.inf)

    def moved(side: int, table: Table) -> tuple[dict[str, pd.Series], Floats | float]:
        x = table.numbers(column)
        if is_smooth:
            steps = _FINE_STEP * np.where(x == 0, spread, np.minimum(np.abs(x), spread))
            below, above = x - steps, x + steps
        else:
            below, above = np.maximum(x - step, low), np.minimum(x + step, high)
        return {column: pd.Series((below, x, above)[side + 1])}, 1 / (above - below) if side else 1.0

    return [partial(moved, side) for side in (-1, 1, 0)[: 2 + ratio]]


def _tukey(statistics: Floats, degrees: Floats, levels: int, level: float) -> tuple[Floats, Floats]:
    """P-values and multiples of the standard error that hold for all pairs at once (Kramer, Biometrics 1956)."""
    from scipy.stats import studentized_range

    alone, count = two_sided(statistics, degrees), levels * (levels - 1) / 2
    adjusted = np.minimum(count * alone, 1)
    # Far in the tail the range's integral has no digits left, and Bonferroni's bound is nearly reached.
    near = adjusted > 1e-9
    adjusted[near] = studentized_range.sf(np.sqrt(2) * np.abs(statistics[near]), levels, degrees[near])
    return adjusted, np.full(len(alone), studentized_range.ppf(level, levels, degrees.min()) / np.sqrt(2))
