"""`family="auto"`: try the families that suit the response on held-out rows, and fit the simplest of the best."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nllfit.combining.auto import Auto
from nllfit.errors import ConvergenceError, InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution, Floats
from nllfit.families.observed import Observed
from nllfit.fits.advice import mass_below_zero
from nllfit.fits.hold_out import HoldOut
from nllfit.fits.outcome import Outcome
from nllfit.fits.problem import Problem
from nllfit.fits.record import Method
from nllfit.fitting import any_method
from nllfit.formula.design import atom_variables
from nllfit.formula.frame import Variable, infer_variable, read_frame
from nllfit.formula.frames import Frames
from nllfit.formula.parser import Formula, parse_formula
from nllfit.learning.dependence import residuals_of
from nllfit.learning.folds import Divider
from nllfit.learning.splitter import Rows, Splitter
from nllfit.methods.boosting import Boosting
from nllfit.model import Model
from nllfit.plumbing.progress import progress_bar, report
from nllfit.report.cases import Cases
from nllfit.scores.likelihood import nll
from nllfit.selection.candidates import Candidate, HeldOut, Trial
from nllfit.selection.ranking import Contest, ValidationContest, rank
from nllfit.selection.suitable import AMOUNTS_WITH_ZEROS, is_never_negative, suitable_families, suits

ANCHORS = ("lognormal", "hurdle(lognormal)", "normal", "negative_binomial", "beta_binomial")
"""A screen's trees are grown with the first of these that suits."""
QUICK_TREES = Boosting(learning_rate=0.25, members=4)

FOLDS = 5
MOST_ROWS = 20_000
"""The choice is made on a random sample of a larger table."""
PRICE = 2.0
"""What a further parameter must gain in total held-out log-likelihood.

A rule in standard errors would keep the normal for heavy tails, where one row makes both the gap and its error.
"""
NEGLIGIBLE_MASS = 0.01
"""The most that a family may put below 0, on average, for a response that is never negative."""
NO_MASS = 1e-5
"""The same in any one row, for a learner, whose recalibration can give a positive family the shape that it lacks."""
MOST_COUNT = 10_000
"""A screen takes whole numbers that are usually above this for measurements."""


def is_auto(family: str | Family) -> bool:
    return isinstance(family, str) and family.strip() == "auto"


class AnyCandidate(Candidate):
    """A candidate whose family may be "auto"."""

    def fit(self, data: Any, weights: Any, seed: int, hold_out: HoldOut, reserved: Sequence[str]) -> Model:
        if not is_auto(self.family):
            return super().fit(data, weights, seed, hold_out, reserved)
        options = {"weights": weights, "seed": seed, "reserved": reserved}
        return fit_best_family(self.formula, data, method=self.method, hold_out=hold_out, **options)


def fit_best_family(
    formula: str,
    data: Any,
    *,
    method: str | Method,
    weights: Any,
    seed: int,
    hold_out: HoldOut,
    reserved: Sequence[str] = (),
) -> Model:
    """It takes the arguments of `fit_model`, but for the family."""
    parsed, method, began = parse_formula(formula), any_method(method), time.monotonic()
    trial = Trial(data, [formula], weights, seed, hold_out.group, hold_out.time)
    trial.reserved += reserved
    with progress_bar("Choosing a family"):
        families = suitable_families(parsed, trial)
        family, note = families[0], f"The family {families[0]} is the only one that suits this response and formula."
        if len(families) > 1:
            choose = _screen if _can_screen(parsed, families, method) else _choose
            family, note = choose(parsed, families, method, trial, hold_out)
        final = method.after(time.monotonic() - began) if isinstance(method, Auto) else method
        record = Candidate(formula, family, final).fit(data, weights, seed, hold_out, trial.reserved).record
    return Model(replace(record, method=repr(method), fit=replace(record.fit, notes=[note, *record.fit.notes])))


def _can_screen(formula: Formula, families: list[str], method: Method) -> bool:
    """A screen stands in for a learner. An offset means something else under each link, so it cannot be shared."""
    return method.holds_rows_out and "offset" not in formula.text and any(name in families for name in ANCHORS)


def _screen(formula: Formula, families: list[str], method: Method, trial: Trial, hold_out: HoldOut) -> tuple[str, str]:
    """As `_choose`, for a method that is too costly to cross-validate with every family."""
    from nllfit.selection.screening import Screen  # SciPy's optimisers are slow to load.

    anchor, rows = next(name for name in ANCHORS if name in families), _sample(trial)
    weights = np.where(np.isin(np.arange(trial.table.n_rows), rows), trial.frequencies, 0)
    problem = Problem(formula, trial.table, get_family(anchor), weights, trial.seed, trial.reserved, "Trees", hold_out)
    QUICK_TREES.fit(problem)
    assert problem.out_of_fold is not None
    screen = Screen.of(problem.out_of_fold, trial.seed)
    observed, supports = screen.observed, {name: get_family(name).support for name in families}
    if (is_mixed := len({support.discrete for support in supports.values()}) > 1) and np.median(
        observed.y
    ) > MOST_COUNT:
        families, is_mixed = [name for name in families if not supports[name].discrete], False
    minds_sign = is_never_negative(formula, trial)
    if minds_sign and all(support.lower < 0 for support in supports.values()):  # A single 0 ruled out the others.
        families = [*families, *(name for name in AMOUNTS_WITH_ZEROS[1:] if suits(formula, name, trial))]

    losses, negative, failures = {}, [], []
    for name in families:
        report(name)
        try:
            with np.errstate(all="ignore"):
                predicted = screen.regress(Outcome.of(formula.response, get_family(name), trial.table).family)
        except (InputError, ConvergenceError):
            failures.append(name)
            continue
        losses[name] = _comparable_nll(predicted, observed, is_mixed)
        if minds_sign and predicted.family.support.lower < 0 and mass_below_zero(predicted).max() > NO_MASS:
            negative.append(name)
    negative = negative if len(negative) < len(losses) else []
    if not (losses := {name: own for name, own in losses.items() if name not in negative}):
        return anchor, f"The family {anchor} is the only one that could be fitted."

    # Each of a parameter's coefficients gains a nat by being fitted to the rows that judge it.
    ranking, price = rank(losses, observed.weights, None), PRICE + screen.basis.shape[1]
    chosen = _simplest_of_best(ranking, len(observed), price)
    kind = "held-out" if hold_out.validation is None else "validation"
    plan = f"around quick trees' predictions of {len(observed):,} {kind} rows"
    return chosen, _explain(chosen, ranking, plan, negative, failures)


def _simplest_of_best(ranking: pd.DataFrame, rows: int, price: float) -> str:
    sizes = np.array([len(get_family(name).parameters) for name in ranking.index])
    return ranking.index[np.argmin(ranking["nll"].to_numpy() * rows + price * sizes)]


def _sample(trial: Trial) -> Rows:
    """Of the rows, and not of the groups or times, of which there may be few."""
    if len(trial.rows) <= MOST_ROWS:
        return trial.rows
    return np.sort(np.random.default_rng(trial.seed).choice(trial.rows, MOST_ROWS, replace=False))


def _choose(formula: Formula, families: list[str], method: Method, trial: Trial, hold_out: HoldOut) -> tuple[str, str]:
    """A family, and a sentence on why it was chosen."""
    supports = [get_family(name).support for name in families]
    is_mixed = len({support.discrete for support in supports}) > 1
    minds_sign = any(support.lower < 0 for support in supports) and is_never_negative(formula, trial)
    method = QUICK_TREES if method.holds_rows_out else method
    contest, plan = _contest(Candidate(formula.text, families[0], method), trial, hold_out)
    contest.score = partial(_scores, is_mixed, minds_sign)
    contest.enter({name: Candidate(formula.text, name, method) for name in families})

    negative = [name for name, result in contest.results.items() if _reaches_below_zero(result)]
    if len(negative) == len(contest.results):  # A single 0 ruled out the families for positive numbers.
        contest.enter({name: Candidate(formula.text, name, method) for name in AMOUNTS_WITH_ZEROS})
    if len(negative) == len(contest.results):
        negative = []
    for name in negative:
        del contest.results[name]

    ranking = contest.ranking()
    chosen = _simplest_of_best(ranking, len(contest.rows), PRICE)
    return chosen, _explain(chosen, ranking, plan(len(contest.rows)), negative, list(contest.failures))


def _contest(first: Candidate, trial: Trial, hold_out: HoldOut) -> tuple[Contest, Callable[[int], str]]:
    """With no candidates yet, and a phrase for how it judged them on so many rows."""
    rows = _sample(trial)
    if hold_out.validation is not None:
        contest: Contest = ValidationContest(trial, [(rows, rows[:0])], validation=hold_out.validation)
        return contest, lambda scored: f"on {scored:,} validation rows"
    splitter, manner = _splitter(first, trial, hold_out)
    units = len(np.unique(splitter.ranks[rows]))
    count = int(np.clip(units - (splitter.time is not None), 2, FOLDS))
    contest = Contest(trial, splitter.folds(rows, count))
    return contest, lambda scored: f"by {count}-fold cross-validation on {scored:,} rows, split {manner}"


def _splitter(first: Candidate, trial: Trial, hold_out: HoldOut) -> tuple[Splitter, str]:
    """By the units that a learner would end with. One fit of the first candidate shows if neighbours are correlated."""
    if hold_out.columns:
        return trial.splitter, trial.splitter.manner
    formula, table, chosen = parse_formula(first.formula), trial.table, get_family(first.family)
    sides = formula.sides([parameter.name for parameter in chosen.parameters], table.names, trial.reserved)
    atoms = [atom for side in sides.values() for atom in side.atoms]
    inputs = list({replace(v, optional=True): None for atom in atoms for v in atom_variables(atom, table)})
    response = Variable(formula.response.parts.get("y") or formula.response.parts["between_lower"], "limit")
    is_numeric = infer_variable(response.code, table).kind == "numbers"
    frame = read_frame(table, [*inputs, response] if is_numeric else inputs)
    divider = Divider(Frames.of(frame), inputs, HoldOut())
    marks = divider.marks(frame)
    units = divider.units(marks, frame.values.get(response))
    if is_numeric and not units.are_runs and len(trial.rows) <= MOST_ROWS:
        with suppress(InputError, ConvergenceError):  # That candidate will fail again in its turn, and be noted.
            cases = Cases.read(trial.fit(first, trial.rows).record, table)
            residuals = np.nan_to_num(cases.source.spread_out(residuals_of(cases.distribution, cases.observed)))
            units = divider.runs(marks, frame[response], residuals.__getitem__) or units
    return units.splitter(marks, np.random.default_rng(trial.seed)), units.manner


def _comparable_nll(distribution: Distribution, observed: Observed, is_mixed: bool) -> Floats:
    """A density is never ranked against a probability. Beside one, it is asked for the chance of rounding to y."""
    if is_mixed and not distribution.family.support.discrete:
        observed = replace(observed, censored=(observed.y - 0.5, observed.y + 0.5))
    return nll(distribution, observed)


def _scores(is_mixed: bool, minds_sign: bool, cases: Cases) -> dict[str, Floats]:
    distribution, support = cases.distribution, cases.family.support
    scores = {"nll": _comparable_nll(distribution, cases.observed, is_mixed)}
    if minds_sign and support.lower < 0:
        lower, median, upper = distribution.quantiles([0.05, 0.5, 0.95]).T
        scores |= {"below_zero": mass_below_zero(distribution), "near_zero": 1.0 * (median < upper - lower)}
    return scores


def _reaches_below_zero(result: HeldOut) -> bool:
    """Whether it puts mass there, or in most rows has 0 nearer its median than its 90% interval is wide.

    The second is true of amounts such as claim sizes, where a skewed family can hide a thin tail below 0.
    """
    if "below_zero" not in result.scores:
        return False
    return result.scores["below_zero"].mean() > NEGLIGIBLE_MASS or result.scores["near_zero"].mean() > 0.5


def _explain(chosen: str, ranking: pd.DataFrame, plan: str, negative: list[str], failures: list[str]) -> str:
    best, others = ranking.index[0], ranking.iloc[1:]
    gaps = ", ".join(
        f"{name} {row.difference:+.2g} ({row.difference_std_error:.2g})" for name, row in others.iterrows()
    )
    return (
        f"The family {chosen} was chosen {plan}"
        + ", as simpler than the best and nearly as good" * (chosen != best)
        + f". The best NLL per row was {ranking['nll'].iloc[0]:.4f}, for {best}."
        + f" Differences from it, with their standard errors: {gaps}." * bool(gaps)
        + f" These allow negative values, which the response never takes: {', '.join(negative)}." * bool(negative)
        + f" These could not be fitted: {', '.join(failures)}." * bool(failures)
    )
