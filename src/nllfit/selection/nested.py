"""The likelihood-ratio test between two nested fits."""

from typing import NamedTuple

import numpy as np
from scipy import special

from nllfit.errors import InputError
from nllfit.fits.record import Fit
from nllfit.model import Model

_ROUNDING = 1e-4
"""A statistic this small is 0."""


class LikelihoodRatio(NamedTuple):
    statistic: float
    """Twice the gain in log-likelihood."""
    df: float
    p_value: float


def likelihood_ratio_test(first: Model, second: Model) -> LikelihoodRatio:
    """Whether the larger of two nested models, fitted to the same rows, gains more than chance would give it.

    With smooths or priors, the degrees of freedom are effective ones and the p-value is approximate. Random effects are
    integrated out. Where the smaller model lies on the edge of the larger, as the Poisson does of the negative binomial
    and a variance of 0 does of any other, the p-value allows for that. With few groups it allows for their number.
    """
    for record in (first.record, second.record):
        if not record.fit.basis.counts_parameters:
            raise InputError(f"A {record.method} model has no count of parameters to test. Use nllfit.compare.")
        if record.fit.basis.is_robust:
            raise InputError(
                "The test trusts the likelihood, and robust errors do not. Use the coefficients' p-values."
            )
    small, large = sorted((first, second), key=lambda model: _df(model.record.fit))
    _require_same_rows(small, large)
    if not large.family.contains(small.family):
        raise InputError(
            f"The test does not hold between the families {small.family} and {large.family}. "
            "Use their AIC, or nllfit.compare."
        )
    statistic, df = 2 * (large.marginal_loglik - small.marginal_loglik), _df(large.record.fit) - _df(small.record.fit)
    is_penalised = large.log_evidence is not None or small.log_evidence is not None
    if not is_penalised and (df < 0.5 or statistic < -_ROUNDING):
        raise InputError(
            "The models are not nested, since the larger fits worse or they are the same size. Compare their AIC."
        )
    if extra := set(small.columns) - set(large.columns):
        raise InputError(f"The models are not nested: only the smaller uses {min(extra)!r}. Compare their AIC.")
    variances, smaller_variances = _variances(large.record.fit), _variances(small.record.fit)
    if only_smaller := smaller_variances - variances:
        raise InputError(f"The models are not nested: only the smaller has {' '.join(min(only_smaller)[1:])}.")
    statistic, df = max(statistic, 0.0), max(df, 0.0)
    edges = len(variances - smaller_variances) + large.family.has_on_its_edge(small.family)
    if edges:
        return LikelihoodRatio(statistic, df, _mixture_p_value(statistic, max(df, 1), edges))
    if variances and np.isfinite(degrees := _fewest_degrees(small.record.fit, large.record.fit)):
        return LikelihoodRatio(statistic, df, _f_p_value(statistic, max(df, 1), degrees))
    return LikelihoodRatio(statistic, df, float(special.chdtrc(max(df, 1), statistic)))


def _df(fit: Fit) -> float:
    if fit.marginal_df is None:
        return fit.test_df or fit.edf
    return fit.marginal_df + (fit.test_df or fit.edf) - fit.edf


def _require_same_rows(small: Model, large: Model) -> None:
    if small.record.response != large.record.response:
        raise InputError("The models have different responses, so their likelihoods cannot be compared.")
    ours, theirs = ([*model.record.fingerprint, model.record.total_weight] for model in (small, large))
    if not np.allclose(ours, theirs, rtol=1e-9):
        raise InputError(
            f"The models were fitted to different rows or weights ({small.n_rows:,} and {large.n_rows:,} rows). "
            "A missing value in one model's inputs is the usual cause: drop those rows, and fit both again."
        )


def _variances(fit: Fit) -> set[tuple[str, str, str]]:
    """The standard deviations of its random effects, each as its parameter, grouping and name."""
    if (table := fit.tables.get("variance_components")) is None or table.groups is None:
        return set()
    groups = (":".join(sorted(group.split(":"))) for group in table.groups)
    return {row for row in zip(table.parameters, groups, table.terms, strict=True) if row[2].startswith("sd(")}


def _mixture_p_value(statistic: float, df: float, edges: int) -> float:
    """Each parameter that is tested on its edge lands there half the time, and then spends no degree of freedom.

    That is exact for one (Self and Liang, JASA 1987; Stram and Lee, Biometrics 1994), and for several that are
    independent.
    """
    if statistic <= _ROUNDING / 100:
        return 1.0
    on_edge = np.arange(edges + 1)
    chances = special.binom(edges, on_edge) / 2**edges
    return float(chances @ np.where(df > on_edge, special.chdtrc(np.maximum(df - on_edge, 1e-9), statistic), 0))


def _fewest_degrees(small: Fit, large: Fit) -> float:
    """Among the coefficients that only the larger has."""
    ours, theirs = large.tables["coefficients"], small.tables["coefficients"]
    shared = set(zip(theirs.parameters, theirs.terms, strict=True))
    is_added = [name not in shared for name in zip(ours.parameters, ours.terms, strict=True)]
    return np.inf if large.basis.degrees is None else float(np.nanmin(large.basis.degrees[is_added], initial=np.inf))


def _f_p_value(statistic: float, df: float, degrees: float) -> float:
    """Between N balanced normal groups, the statistic is N log(1 + df F / degrees), for N = degrees + df + 1."""
    ratio = np.expm1(statistic / (degrees + df + 1)) * degrees / df
    return float(special.fdtrc(df, degrees, ratio))
