"""The mathematics of one observation: links, supports, densities, and the distribution that users get."""

from collections.abc import Callable

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.families.binomial import Bernoulli, Binomial
from nllfit.families.categorical import Categorical
from nllfit.families.counts import NegativeBinomial, Poisson
from nllfit.families.gamma import Gamma
from nllfit.families.laplace import Laplace
from nllfit.families.mixture import Mixture
from nllfit.families.normal import Normal, StudentT
from nllfit.spelling import build

FAMILIES: dict[str, Callable[..., Family]] = {
    family.name: family
    for family in (
        Normal,
        StudentT,
        Gamma,
        Bernoulli,
        Binomial,
        Categorical,
        Poisson,
        NegativeBinomial,
        Laplace,
        Mixture,
    )
}


def get_family(family: str | Family) -> Family:
    """A family, from itself or its spelling."""
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        raise InputError(f"The family must be a name such as 'gamma' or a Family object, not {family!r}.")
    return build(family, "family", FAMILIES)
