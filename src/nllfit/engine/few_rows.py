"""What keeps a penalised fit sound on few rows.

There, a supple curve can pass through some of the rows, and a free spread or shape then closes in on those and gains
without limit. So the location's smoothness is found under the simpler model first, and weak priors hold the rest.
"""

from dataclasses import replace

import numpy as np

from nllfit.engine.objective import Objective
from nllfit.engine.penalties import Priors, Ridge
from nllfit.engine.reml import restrict
from nllfit.engine.starting import Approach, settle_in_turn
from nllfit.plumbing.arrays import Bools, Floats

FEW_ROWS = 2000
_TREND_SD = 0.5
"""Of the straight part of a smooth in a spread or shape, as its root mean square on a log or logit scale."""
_ROUGH_EVIDENCE = 0.02


def with_weak_priors(objective: Objective, start: Floats, priors: Priors) -> Objective:
    """On each shape about its starting value, and on the trend that a smooth's own prior leaves free."""
    family, layout, precision = objective.family, objective.layout, np.zeros(objective.layout.size)
    for predictor, (owner, at) in enumerate(zip(family.owners, layout.places, strict=True)):
        parameter = family.parameters[owner]
        if parameter.role == "shape" and family.has_intercept and priors.intercepts[at].any():
            precision[at.start] = parameter.usual_sd**-2
        if predictor >= layout.locations and priors.trends is not None:
            precision[at][priors.trends[at]] = (
                _TREND_SD * (1 if parameter.link.unitless else parameter.usual_sd)
            ) ** -2
    return replace(objective, others=(*objective.others, Ridge(precision, start))) if precision.any() else objective


def from_the_simpler_model(
    objective: Objective, start: Floats, priors: Priors, log_strengths: Floats
) -> tuple[Approach, Floats] | None:
    """A start and its log strengths, from the fit with a constant spread and the shapes at their starting values."""
    is_extra = _beyond_a_constant_spread(objective)
    is_location = np.array([prior.predictor < objective.layout.locations for prior in priors.learned])
    if not (is_extra.any() and is_location.any()):
        return None
    simpler = objective.holding(is_extra)
    point = settle_in_turn(simpler, start) or simpler.at(start, True)
    of_others = priors.ridge(np.where(is_location, -np.inf, log_strengths)).precision
    own = [prior for prior, is_own in zip(priors.learned, is_location, strict=True) if is_own]
    found = restrict(
        simpler,
        point.x,
        replace(priors, stated=of_others, learned=own),
        log_strengths[is_location],
        point,
        _ROUGH_EVIDENCE,
    )
    log_strengths = log_strengths.copy()
    log_strengths[is_location] = found.log_strengths
    return Approach(replace(found.objective, free=objective.free), found.point.x, found.point), log_strengths


def _beyond_a_constant_spread(objective: Objective) -> Bools:
    family, layout = objective.family, objective.layout
    roles = np.array([family.parameters[owner].role for owner in family.owners])[layout.predictors]
    is_first = np.isin(np.arange(layout.size), [at.start for at in layout.places])
    is_shape = (roles == "shape") & family.has_intercept  # Otherwise the first shape carries the location's level.
    return objective.free & (is_shape | ((roles == "spread") & ~is_first))
