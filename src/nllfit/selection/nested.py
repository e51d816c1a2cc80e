"""The likelihood-ratio test between two nested fits."""

import re
from typing import NamedTuple

import numpy as np
from scipy import special

from nllfit.errors import InputError
from nllfit.model import Model

# Each family on the left is the limit of the one on the right, as a parameter goes to the edge of its range.
_LIMITS = {
    ("normal", "student_t"),
    ("poisson", "negative_binomial"),
    ("binomial", "beta_binomial"),
    ("bernoulli", "robust_bernoulli"),
}


class LikelihoodRatio(NamedTuple):
    statistic: float
    """Twice the gain in log-likelihood."""
    df: float
    p_value: float


def likelihood_ratio_test(first: Model, second: Model) -> LikelihoodRatio:
    """Whether the larger of two nested models, fitted to the same rows, gains more than chance would give it.

    With smooths or priors, the degrees of freedom are effective ones and the p-value is approximate. Where the smaller
    family lies on the edge of the larger, as the Poisson does of the negative binomial, the p-value allows for that.
    """
    for model in (first, second):
        if not model.record.method.startswith(("additive", "function")):
            raise InputError(f"A {model.record.method} model has no count of parameters to test. Use nllfit.compare.")
        if re.search("errors=robust|cluster=", model.record.method):
            raise InputError(
                "The test trusts the likelihood, and robust errors do not. Use the coefficients' p-values."
            )
    small, large = sorted((first, second), key=lambda model: model.edf)
    if small.record.response != large.record.response:
        raise InputError("The models have different responses, so their likelihoods cannot be compared.")
    ours, theirs = ([*model.record.fingerprint, model.record.total_weight] for model in (small, large))
    if not np.allclose(ours, theirs, rtol=1e-9):
        raise InputError(
            f"The models were fitted to different rows or weights ({small.n_rows:,} and {large.n_rows:,} rows). "
            "A missing value in one model's inputs is the usual cause: drop those rows, and fit both again."
        )
    on_edge = _is_on_edge(small, large)
    statistic, df = (
        2 * (large.loglik - small.loglik),
        (large.record.fit.test_df or large.edf) - (small.record.fit.test_df or small.edf),
    )
    is_penalised = large.log_evidence is not None or small.log_evidence is not None
    if not is_penalised and (df < 0.5 or statistic < -1e-4):
        raise InputError(
            "The models are not nested, since the larger fits worse or they are the same size. Compare their AIC."
        )
    if extra := set(small.columns) - set(large.columns):
        raise InputError(f"The models are not nested: only the smaller uses {min(extra)!r}. Compare their AIC.")
    statistic, df = max(statistic, 0.0), max(df, 0.0)
    p_value = special.chdtrc(max(df, 1), statistic)
    if on_edge and statistic > 1e-6:  # Half the time the estimate is on the edge, and spends no degree of freedom.
        p_value = (p_value + (special.chdtrc(df - 1, statistic) if df > 1 else 0)) / 2
    return LikelihoodRatio(statistic, df, float(p_value))


def _is_on_edge(small: Model, large: Model) -> bool:
    inner, outer = repr(small.family), repr(large.family)
    if inner == outer or (small.family.name == large.family.name and "(" not in outer):
        return False
    if (
        any(re.sub(rf"\b{limit}\b", whole, inner) == outer for limit, whole in _LIMITS)
        or outer == f"zero_inflated({inner})"
    ):
        return True
    raise InputError(
        f"The test does not hold between the families {inner} and {outer}. Use their AIC, or nllfit.compare."
    )
