"""Whether a fit's optimum is known to be the global one."""

from nllfit.families.base import Family
from nllfit.formula.response import Response


def convexity_note(
    family: Family, response: Response, *, is_linear: bool, constant_spread: bool, is_penalised: bool = False
) -> str:
    """The summary's sentence: that the optimum is global, or that another is a real risk. A routine fit gets none.

    Args:
        family: As the user named it.
        response: Censoring and truncation change the loss.
        is_linear: Whether the first parameter is linear, on its link scale, in what was fitted.
        constant_spread: Whether each other parameter is known, or is one fitted number for all the rows.
        is_penalised: Whether there are smooths, random intercepts or priors.
    """
    known, link = family.convexity, family.parameters[0].link.name
    convexity = known.kind if known and link in known.links else None
    if is_linear and not any(role.startswith("truncated") for role in response.parts):
        if convexity == "outright" and not response.is_censored:
            given = "For given penalties the" if is_penalised else "The"
            return f"{given} loss is convex, so its optimum is the global one."
        is_plain = constant_spread and not is_penalised
        if convexity == "rescaled" and is_plain:
            return "The loss is convex in the coefficients over sigma and 1 / sigma, so its optimum is the global one."
        if convexity == "in turn" and is_plain and not response.is_censored:
            return "The loss is convex in the mean's coefficients, and then in the shape, so its optimum is global."
    if family.has_local_optima or not is_linear:
        return "Nothing rules out other optima of this loss, so the one found may be local."
    return ""
