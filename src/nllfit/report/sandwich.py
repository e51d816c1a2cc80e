"""Whether some rows vary more than the family allows, which makes the model's own standard errors too small."""

import numpy as np

from nllfit.families.distribution import Distribution, chunks
from nllfit.fits.abilities import HasTerms
from nllfit.plumbing.arrays import Floats
from nllfit.questions.intervals import coefficient_places
from nllfit.questions.sums import difference_steps, forward_slopes
from nllfit.report.cases import Cases
from nllfit.scores.likelihood import nll

_MOST_COEFFICIENTS = 25
_MATERIAL = 1.15
"""A 95% interval whose standard error should be this many times larger covers only 91%."""


def error_ratio(cases: Cases) -> float:
    """The median, over the location's coefficients, of the sandwich standard error over the model's own."""
    record, predictor, frame = cases.record, cases.record.fit.predictor, cases.frame
    if not isinstance(predictor, HasTerms) or record.fit.basis.is_robust or record.fit.status != "converged":
        return np.nan
    covariance, places = predictor.coefficient_covariance, coefficient_places(record, predictor)
    is_location = np.isin(record.fit.tables["coefficients"].parameters, record.family.parameters[0].labels)
    places = places[is_location & (covariance.diagonal[places] > 0)]
    if not len(places := places[:: 1 + len(places) // _MOST_COEFFICIENTS]):
        return np.nan

    def losses(eta: Floats) -> Floats:
        return nll(Distribution(cases.family, cases.family.linked(eta) | cases.observed.given), cases.observed)

    matrices = predictor.matrices(frame)
    eta = predictor.layout.linear_predictors(matrices, predictor.estimates).T
    scores = forward_slopes(losses, eta, losses(eta), difference_steps(predictor, cases.family, frame, eta))  # type: ignore[arg-type]
    columns, squares = covariance.times(1.0 * (np.arange(len(predictor.estimates))[:, None] == places)), 0.0
    for rows in chunks(np.arange(frame.n_rows), 20_000):
        changes = predictor.layout.changes([matrix[rows] for matrix in matrices], columns)
        squares += frame.weights[rows] @ np.einsum("rk,krc->rc", scores[rows], changes) ** 2
    variances = squares * record.total_weight / frame.weights.sum()
    return float(np.median(np.sqrt(variances / covariance.diagonal[places])))


def misfit(cases: Cases) -> str | None:
    """A sentence, if the ratio is material by more than chance could make it."""
    ratio = error_ratio(cases)
    if not ratio > _MATERIAL + 3 / np.sqrt(cases.frame.weights.sum()):
        return None
    return (
        f"On these rows the sandwich standard errors are {ratio:.2g} times the model's own, so {cases.record.family} "
        "misfits: y varies more than it allows. The intervals and p-values here are too sure. Choose a family with "
        "heavier tails, give the spread a formula, or refit with method='additive(errors=robust)'."
    )
