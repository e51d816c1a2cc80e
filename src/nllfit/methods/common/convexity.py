"""Whether a fit's optimum is known to be the global one."""

from nllfit.families.base import Family
from nllfit.formula.response import Response

_CHANCES = ("logit", "probit", "cloglog")
# For each family, the links of its first parameter under which the claim holds.
_CONVEX = {"bernoulli": _CHANCES, "binomial": _CHANCES, "categorical": ("softmax",), "poisson": ("log", "identity")}
# A log-concave density, shifted and scaled, is log-concave in (coefficients / scale, 1 / scale), censored or not.
_LOCATION_SCALE = {"normal": ("identity",), "laplace": ("identity",), "lognormal": ("identity",)}


def convexity_note(
    family: Family, response: Response, *, is_linear: bool, constant_spread: bool, is_penalised: bool = False
) -> str:
    """The summary's sentence.

    Args:
        family: As the user named it.
        response: Censoring and truncation change the loss.
        is_linear: Whether the first parameter is linear, on its link scale, in what was fitted.
        constant_spread: Whether each other parameter is known, or is one fitted number for all the rows.
        is_penalised: Whether there are smooths, random intercepts or priors.
    """
    name, link = repr(family).partition("(")[0], family.parameters[0].link.name
    if is_linear and not any(role.startswith("truncated") for role in response.parts):
        if link in _CONVEX.get(name, ()) and not response.is_censored:
            given = "For given penalties the" if is_penalised else "The"
            return f"{given} loss is convex, so its optimum is the global one."
        if constant_spread and not is_penalised:
            if link in _LOCATION_SCALE.get(name, ()):
                return (
                    "The loss is convex in the coefficients over sigma and 1 / sigma, so its optimum is the global one."
                )
            if (name, link) == ("gamma", "log") and not response.is_censored:
                return "The loss is convex in the mean's coefficients, and then in the shape, so its optimum is global."
    return "Nothing rules out other optima of this loss, so the one found may be local."
