"""The mathematics of one observation: links, supports, densities, and the distribution that users get."""

from collections.abc import Callable

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.families.catalogue.beta import Beta, BetaBinomial
from nllfit.families.catalogue.binomial import Bernoulli, Binomial, RobustBernoulli
from nllfit.families.catalogue.box_cox import BoxCoxNormal, BoxCoxPowerExponential, BoxCoxT
from nllfit.families.catalogue.categorical import Categorical, Ordinal
from nllfit.families.catalogue.counts import NegativeBinomial, Poisson
from nllfit.families.catalogue.extremes import GeneralizedExtremeValue, GeneralizedPareto
from nllfit.families.catalogue.gamma import Gamma
from nllfit.families.catalogue.inflated import ZeroOneInflatedBeta
from nllfit.families.catalogue.laplace import Laplace
from nllfit.families.catalogue.lifetimes import InverseGaussian, LogNormal, Weibull
from nllfit.families.catalogue.normal import Normal, StudentT
from nllfit.families.catalogue.skewed import SinhArcsinh
from nllfit.families.catalogue.survival import GeneralizedGamma, Gompertz, LogLogistic
from nllfit.families.catalogue.tweedie import Tweedie
from nllfit.families.wrappers.mixture import Mixture
from nllfit.families.wrappers.zeros import Hurdle, ZeroInflated
from nllfit.plumbing.spelling import build

FAMILIES: dict[str, Callable[..., Family]] = {
    family.name: family
    for family in (
        *(Normal, StudentT, Laplace, SinhArcsinh, GeneralizedExtremeValue),
        *(Gamma, LogNormal, InverseGaussian, Weibull, LogLogistic, Gompertz, GeneralizedGamma),
        *(BoxCoxNormal, BoxCoxPowerExponential, BoxCoxT, GeneralizedPareto, Tweedie, Beta, ZeroOneInflatedBeta),
        *(Poisson, NegativeBinomial, Binomial, BetaBinomial),
        *(Bernoulli, RobustBernoulli, Categorical, Ordinal),
        *(ZeroInflated, Hurdle, Mixture),
    )
}
_BRITISH = {"generalised_pareto": GeneralizedPareto, "generalised_gamma": GeneralizedGamma}


def get_family(family: str | Family) -> Family:
    """A family, from itself or its spelling."""
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        raise InputError(f"The family must be a name such as 'gamma' or a Family object, not {family!r}.")
    return build(family, "family", FAMILIES | _BRITISH)
