"""The additive method: linear terms, smooths and random intercepts in every parameter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nllfit.errors import InputError
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit, Method
from nllfit.methods.additive.predictor import AdditivePredictor
from nllfit.methods.common.standard_errors import StandardErrors


@dataclass(frozen=True, repr=False)
class Additive(Method):
    """Each parameter is a sum of terms, on its link scale. A parameter with no formula is a constant."""

    name = "additive"
    predictor = AdditivePredictor
    works_in_blocks = True

    errors: Literal["model", "robust"] = "model"
    """Standard errors from the observed information, or from the HC0 sandwich."""
    cluster: str | None = None
    """A column within whose levels rows may be dependent. It makes the errors robust."""
    prior_sd: float | Literal["auto"] | Mapping[Any, float] | None = None
    """Normal priors with mean 0 on linear coefficients.

    A number applies to the first parameter's, other than the intercept, in the columns' own units. A dict sets one for
    a parameter, or for a (parameter, term). "auto" chooses one for each parameter by the evidence, on standardised
    columns.
    """

    def __post_init__(self) -> None:
        StandardErrors(self.errors, self.cluster)
        if self.prior_sd is None or (isinstance(self.prior_sd, str) and self.prior_sd == "auto"):
            return
        for sd in self.prior_sd.values() if isinstance(self.prior_sd, Mapping) else [self.prior_sd]:
            if isinstance(sd, bool) or not isinstance(sd, int | float | np.number) or not 1e-150 < sd < 1e150:
                raise InputError(f"prior_sd is a number above 0, 'auto', or a dict of such numbers, not {sd!r}.")

    @property
    def columns(self) -> list[str]:
        return [self.cluster] if self.cluster else []

    def options(self) -> dict[str, Any]:
        prior_sd: Any = self.prior_sd
        if isinstance(prior_sd, Mapping):
            prior_sd = {key: float(sd) for key, sd in prior_sd.items()}
        elif isinstance(prior_sd, np.number):
            prior_sd = prior_sd.item()
        options = {"errors": self.errors, "cluster": self.cluster, "prior_sd": prior_sd}
        return {name: value for name, value in options.items() if value != getattr(Additive, name)}

    def fit(self, problem: Problem) -> Fit:
        from nllfit.methods.additive.fitting import fit_additive  # Prediction alone never imports JAX.

        return fit_additive(problem, StandardErrors(self.errors, self.cluster), self.prior_sd)
