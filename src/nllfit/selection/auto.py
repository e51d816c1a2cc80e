"""`family="auto"`: cross-validate the families that suit the response, and fit the simplest of the best."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.families.maths import Array
from nllfit.fits.record import Method
from nllfit.fitting import fit_model
from nllfit.formula.frame import infer_variable
from nllfit.formula.parser import Formula, parse_formula
from nllfit.methods import get_method
from nllfit.model import Model
from nllfit.plumbing.progress import progress_bar
from nllfit.report.cases import Cases
from nllfit.scores.likelihood import nll
from nllfit.selection.candidates import Candidate, Trial
from nllfit.selection.measures import observe
from nllfit.selection.ranking import Contest, plain_loss

COUNTS = ("poisson", "negative_binomial")
EXTRA_ZEROS = ("zero_inflated(poisson)", "zero_inflated(negative_binomial)", "hurdle(negative_binomial)")
AMOUNTS_WITH_ZEROS = ("tweedie", "hurdle(gamma)", "hurdle(lognormal)")
POSITIVE = ("gamma", "lognormal", "weibull", "inverse_gaussian")
REAL = ("normal", "laplace", "student_t", "sinh_arcsinh")

FOLDS = 5
MOST_ROWS = 20_000
"""The choice is made on a random sample of a larger table."""
PRICE = 2.0
"""What a further parameter must gain in total held-out log-likelihood.

A rule in standard errors would keep the normal for heavy tails, where one row makes both the gap and its error.
"""
LEAST_MEASUREMENT = 10
"""Whole numbers that are never below this may be counts, or measurements that were rounded."""


def is_auto(family: str | Family) -> bool:
    return isinstance(family, str) and family.strip() == "auto"


def fit_quietly(
    formula: str,
    data: Any,
    family: str | Family,
    *,
    method: str | Method,
    weights: Any,
    seed: int,
    group: str | None = None,
) -> Model:
    """`fit_model`, for a family that may be "auto"."""
    if not is_auto(family):
        return fit_model(formula, data, family, method=method, weights=weights, seed=seed, group=group)
    parsed, method = parse_formula(formula), get_method(method)
    trial = Trial(data, [formula], weights, seed)
    trial.group = group  # Its own folds are random, for few groups may be left.
    with progress_bar("Choosing a family"):
        families = suitable_families(parsed, trial)
        family, note = families[0], f"The family {families[0]} is the only one that suits this response and formula."
        if len(families) > 1:
            family, note = _choose({name: Candidate(formula, name, method) for name in families}, trial)
        record = fit_model(formula, data, family, method=method, weights=weights, seed=seed, group=group).record
    return Model(replace(record, fit=replace(record.fit, notes=[note, *record.fit.notes])))


def suitable_families(formula: Formula, trial: Trial) -> list[str]:
    """The first group in which some family takes every value of the response and has every parameter that is named."""
    refusals = []
    for group in _groups(formula, trial):
        suitable = []
        for family in group:
            try:
                observe(formula, family, trial)
                suitable.append(family)
            except InputError as error:
                refusals.append(error)
        if suitable:
            return suitable
    raise InputError(f"No family suits this response and formula. {refusals[-1]}")


def _groups(formula: Formula, trial: Trial) -> Iterator[tuple[str, ...]]:
    """From the narrowest support to the widest."""
    response = formula.response
    if "trials" in response.parts:
        yield "binomial", "beta_binomial"
        return
    yield ("bernoulli",)
    if "y" in response.parts and (variable := infer_variable(response.parts["y"], trial.table)).kind == "labels":
        yield ("ordinal", "categorical") if trial.table.labels(str(variable)).ordered else ("categorical",)
        return
    y = observe(replace(formula, rights={}), "normal", trial)[1].y
    has_zeros = (y == 0).any()
    if not response.parts.keys() & {"event", "between_lower"}:  # Times are often whole days, but they are not counts.
        is_rounded = len(response.parts) == 1 and (y >= LEAST_MEASUREMENT).all() and not (y % 1).any()
        yield COUNTS + EXTRA_ZEROS * int(has_zeros) + (POSITIVE + REAL) * int(is_rounded)
    if (y == 0).sum() > 1 and not response.is_censored:  # A single 0 is no sign of a point mass.
        yield AMOUNTS_WITH_ZEROS
    yield ("beta", *POSITIVE, *REAL)


def _choose(candidates: dict[str, Candidate], trial: Trial) -> tuple[str, str]:
    """A family, and a sentence on why it was chosen."""
    splitter, rows = trial.splitter, trial.rows
    if len(rows) > MOST_ROWS:
        rows = splitter.parts(rows, [MOST_ROWS / len(rows), 1 - MOST_ROWS / len(rows)])[0]
    is_mixed = len({get_family(name).support.discrete for name in candidates}) > 1
    contest = Contest(trial, splitter.folds(rows, FOLDS), _rounded_loss if is_mixed else plain_loss)
    contest.enter(candidates)
    ranking = contest.ranking()
    sizes = np.array([len(get_family(name).parameters) for name in ranking.index])
    chosen = ranking.index[np.argmin(ranking["nll"].to_numpy() * len(contest.rows) + PRICE * sizes)]
    failed = f" These could not be fitted: {', '.join(contest.failures)}." * bool(contest.failures)
    return chosen, _explain(chosen, ranking, len(contest.rows)) + failed


def _rounded_loss(cases: Cases) -> Array:
    """A density is never ranked against a probability, so it is asked for the chance of rounding to y."""
    observed = cases.observed
    if not cases.family.support.discrete:
        observed = replace(observed, censored=(observed.y - 0.5, observed.y + 0.5))
    return nll(cases.distribution, observed)


def _explain(chosen: str, ranking: pd.DataFrame, rows: int) -> str:
    best, others = ranking.index[0], ranking.iloc[1:]
    gaps = ", ".join(
        f"{name} {row.difference:+.2g} ({row.difference_std_error:.2g})" for name, row in others.iterrows()
    )
    return (
        f"The family {chosen} was chosen by {FOLDS}-fold cross-validation on {rows:,} rows"
        + ", as simpler than the best and nearly as good" * (chosen != best)
        + f". The best NLL per row was {ranking['nll'].iloc[0]:.4f}, for {best}."
        + f" Differences from it, with their standard errors: {gaps}." * bool(gaps)
    )
