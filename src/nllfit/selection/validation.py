"""The scores of one model on rows that it was not fitted to."""

import warnings
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from nllfit.errors import FitWarning
from nllfit.families.base import Family
from nllfit.fits.applying import check_level
from nllfit.fits.record import Method
from nllfit.plumbing.progress import progress_bar
from nllfit.scores.means import tabulate
from nllfit.selection.auto import AnyCandidate
from nllfit.selection.candidates import Trial


def cross_validate(
    formula: str,
    data: Any,
    family: str | Family = "normal",
    *,
    method: str | Method = "additive",
    weights: str | ArrayLike | None = None,
    folds: int = 5,
    group: str | None = None,
    time: str | None = None,
    level: float = 0.9,
    seed: int = 0,
) -> pd.DataFrame:
    """The table of `model.score`, with each row scored by a fit to the other folds.

    Everything that is learned from data (levels, knots, scaling, smoothness, the family if it is "auto") is learned
    again in each fold. The arguments are those of `fit`, and:

    Args:
        group: A column. Rows with the same value share a fold, and the standard errors allow for their dependence.
        time: A column of dates or numbers. Each fold is then predicted from earlier rows only.
    """
    check_level(level)
    trial = Trial(data, [formula], weights, seed, group, time)
    pairs = trial.splitter.folds(trial.rows, folds)
    with progress_bar("Cross-validating"):
        held = trial.hold_out(AnyCandidate(formula, family, method), pairs, lambda cases: cases.row_scores(level))
    for message in [*held.warnings[:1], *left_out(sum(len(rows) for _, rows in pairs), len(held.rows))]:
        warnings.warn(message, FitWarning, stacklevel=2)
    return tabulate(held.scores, *trial.weights_and_groups(held.rows))


def left_out(offered: int, scored: int, kind: str = "held-out") -> list[str]:
    """A sentence that counts the rows that were not scored, if there are any."""
    reason = "for a missing value or a level that the fit had not seen"
    return [f"{offered - scored:,} of {offered:,} {kind} rows were left out, {reason}."] * (scored < offered)
