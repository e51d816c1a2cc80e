"""`compare`: rank candidates on the same folds, then score the winner on rows that took no part in the choice."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.fits.record import Method
from nllfit.formula.parser import parse_formula
from nllfit.model import Model
from nllfit.plumbing.progress import progress_bar
from nllfit.scores.means import tabulate
from nllfit.selection.auto import AnyCandidate, is_auto, suitable_families
from nllfit.selection.candidates import Candidate, Trial
from nllfit.selection.comparison import Comparison
from nllfit.selection.measures import Measure, measure, require_one_measure
from nllfit.selection.ranking import Contest
from nllfit.selection.validation import left_out

BASELINE = "baseline"


def compare(
    candidates: Sequence[Any] | Mapping[str, Any],
    data: Any,
    family: str | Family = "normal",
    *,
    method: str | Method = "additive",
    weights: str | ArrayLike | None = None,
    folds: int = 5,
    test: float = 0.2,
    group: str | None = None,
    time: str | None = None,
    seed: int = 0,
) -> Comparison:
    """Rank models by their cross-validated NLL, beside a baseline with no inputs.

    Args:
        candidates: A list, or a dict by name. Each is a formula, a `(formula, family)` or `(formula, family, method)`
            tuple, a dict with those keys, or a model, which is fitted again in each fold.
        family: For the candidates that name none. So is `method`.
        test: The share of the rows that is set aside first, to score the winner on. It may be 0.
        group: A column. Rows with the same value stay together, and the standard errors allow for their dependence.
        time: A column of dates or numbers. Rows are then predicted from earlier ones, and the latest are the test.
    """
    if not isinstance(test, int | float) or not 0 <= test < 1:
        raise InputError(f"test is the share of the rows to set aside, such as 0.2, not {test!r}.")
    named = _named(candidates, family, method)
    weights = _weights(candidates) if weights is None else weights
    trial = Trial(data, [candidate.formula for candidate in named.values()], weights, seed, group, time)
    splitter, rows = trial.splitter, trial.rows
    choosing, testing = splitter.parts(rows, [1 - test, test]) if test else (rows, rows[:0])
    contest = Contest(trial, splitter.folds(choosing, folds))

    measures: dict[str, Measure] = {}
    for name, candidate in named.items():
        try:
            measures[name] = _measure(candidate, trial)
        except InputError as error:
            contest.failures[name] = str(error)
    require_one_measure(measures)
    with progress_bar("Comparing"):
        contest.enter({name: named[name] for name in measures})
        named[BASELINE] = _baseline(named[contest.ranking().index[0]], trial)
        contest.enter({BASELINE: named[BASELINE]})
        ranking = contest.ranking()
        model = trial.fit(named[ranking.index[0]], choosing)
    tested, cases = trial.cases(model.record, (choosing, testing)) if test else (testing, None)

    offered, scored = sum(len(held) for _, held in contest.folds), len(contest.rows)
    own = {name: result for name, result in contest.results.items() if name != BASELINE}
    notes = [
        *left_out(offered, scored),
        *left_out(len(testing), len(tested), "test"),
        *(f"{name}: {warning}" for name, result in own.items() for warning in result.warnings[:1]),
        *(f"Warning from the winner's fit: {warning}" for warning in model.warnings),
        f"The baseline is {named[BASELINE].formula}, as {named[BASELINE].family}.",
    ]
    return Comparison(
        ranking,
        model,
        test_scores=cases and tabulate(cases.row_scores(0.9), *trial.weights_and_groups(tested)),
        test_rows=tested,
        n_rows=scored,
        left_out=offered - scored,
        failures=contest.failures,
        plan=f"{folds} folds, split {splitter.manner}",
        notes=notes,
    )


def _named(candidates: Any, family: str | Family, method: str | Method) -> dict[str, Candidate]:
    """Candidates with no names of their own are named by what tells them apart."""
    if isinstance(candidates, str) or not isinstance(candidates, Sequence | Mapping) or not candidates:
        raise InputError("The candidates come first, as a list such as ['y ~ a', ('y ~ a + b', 'gamma')].")
    if isinstance(candidates, Mapping):
        if BASELINE in candidates:
            raise InputError(f"The name {BASELINE!r} is kept for the model with no inputs, which is always added.")
        return {str(name): AnyCandidate.of(given, family, method) for name, given in candidates.items()}
    found = [AnyCandidate.of(given, family, method) for given in candidates]
    parts = {part: [" ".join(str(getattr(c, part)).split()) for c in found] for part in ("formula", "family", "method")}
    telling = [texts for texts in parts.values() if len(set(texts)) > 1] or [parts["formula"]]
    names = [", ".join(texts) for texts in zip(*telling, strict=True)]
    return {
        f"{name} ({place + 1})" if names.count(name) > 1 else name: candidate
        for place, (name, candidate) in enumerate(zip(names, found, strict=True))
    }


def _weights(candidates: Any) -> str | None:
    """The column of weights that the models among the candidates were fitted with."""
    given = candidates.values() if isinstance(candidates, Mapping) else candidates
    columns = {model.record.weights for model in given if isinstance(model, Model)}
    if len(columns) > 1:
        raise InputError("These models were fitted with different weights. Say which to compare them with: weights=.")
    return next(iter(columns), None)


def _measure(candidate: Candidate, trial: Trial) -> Measure:
    formula, family = parse_formula(candidate.formula), candidate.family
    return measure(formula, suitable_families(formula, trial)[0] if is_auto(family) else family, trial)


def _baseline(best: Candidate, trial: Trial) -> Candidate:
    """The best candidate's response, family and offsets, such as an exposure, so that only its inputs are lacking."""
    formula = parse_formula(best.formula)
    side = formula.sides(["", *list(formula.rights)[1:]], trial.table.names, ())[""]
    terms = " + ".join(["1", *(f"offset({code})" for code in side.offsets)])
    return AnyCandidate(f"{formula.left} ~ {terms}", best.family)
