"""A rough fit of a mixed model, which also chooses the smoothness of any smooths."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nllfit.engine.conditioning import Conditioned
from nllfit.engine.mixed.effects import Effects
from nllfit.engine.objective import Objective
from nllfit.engine.penalties import Priors
from nllfit.engine.reml import restrict
from nllfit.engine.solver import set_out, starting_point
from nllfit.engine.starting import approach
from nllfit.optimize.newton import Tolerance, minimize
from nllfit.plumbing.arrays import Floats

_FIRST_SD = 0.5
"""In a linear predictor's units. That of a spread or shape starts at half of this."""
_FURTHEST_START = 3.0
"""A step norm. A spread or shape that ran further in the rough fit might never find its way back."""


class RoughFit(NamedTuple):
    joint: Objective
    """Of all the coefficients, with the priors that were chosen."""
    x: Floats
    log_strengths: Floats
    constant: Floats
    """The coefficients that make every parameter a constant."""
    strength_errors: Floats | None
    is_restricted: bool


def rough_fit(data: Conditioned, priors: Priors, effects: Effects, seed: int, is_restricted: bool = False) -> RoughFit:
    """With smooths or if asked, it is REML at the joint mode with independent effects. Otherwise it has no effects."""
    objective, constant, gram = starting_point(data, priors)
    strength_errors = None
    is_restricted = is_restricted or not all(effects.is_effect[prior.columns[0]] for prior in priors.learned)
    if not is_restricted:
        sds = [
            _FIRST_SD * objective.units[p.predictor] / (1 + (p.predictor >= objective.layout.locations))
            for p in priors.learned
        ]
        log_strengths = -2 * np.log(sds)
        near = approach(objective.holding(effects.is_effect), constant, gram, seed, is_learning=True)
        rough = Tolerance(1.0, step_norm=0.3, gain_error=np.inf)
        x = minimize(near.objective, near.x, rough, near=near.near, most_steps=4).point.x
        joint = replace(near.objective, free=objective.free, prior=priors.ridge(log_strengths))
    else:
        near, log_strengths = set_out(objective, constant, gram, priors, seed)
        restricted = restrict(near.objective, near.x, priors, log_strengths, near.near)
        joint, x, log_strengths = restricted.objective, restricted.point.x, restricted.log_strengths
        strength_errors = restricted.strength_errors
    return RoughFit(joint, x, log_strengths, constant, strength_errors, is_restricted)


def drawn_back(rough: RoughFit) -> RoughFit:
    """As a start, with any spread or shape that ran far brought part of the way back."""
    joint, x, constant, layout = rough.joint, rough.x, rough.constant, rough.joint.layout
    norms = joint.sample.largest_changes(x - constant, x) / joint.units
    shares = np.where(layout.is_location, 1, np.minimum(_FURTHEST_START / norms, 1)[layout.predictors])
    nearer = constant + shares * (x - constant)
    is_better = (shares < 1).any() and not joint.family.is_gaussian and np.isfinite(joint.sums(nearer, False).nll)
    return rough._replace(x=nearer) if is_better else rough
