"""The Gaussian process method: exact for normal noise, and by Laplace's approximation for all else."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit, Method
from nllfit.methods.gp.fitting import fit_processes
from nllfit.methods.gp.kernels import Kernel, get_kernel
from nllfit.methods.gp.predictor import ProcessPredictor
from nllfit.plumbing.checking import require_whole

MOST_INDUCING = 5000


@dataclass(frozen=True, repr=False)
class GaussianProcess(Method):
    """Each parameter with inputs is a Gaussian process, on its link scale. One with no formula is a constant."""

    name = "gp"
    predictor = ProcessPredictor

    kernel: str | Kernel = "matern52"
    """Such as "rbf" or "linear + periodic(hour, period=24)", or the same from `nllfit.kernels`."""
    inducing: int | None = None
    """The most inducing points to use. By default they are used where they are needed, and as many as are useful."""

    def __post_init__(self) -> None:
        get_kernel(self.kernel)
        if self.inducing is not None:
            require_whole("inducing", self.inducing, 1, MOST_INDUCING)

    def options(self) -> dict[str, Any]:
        options = {"kernel": repr(get_kernel(self.kernel)), "inducing": self.inducing and int(self.inducing)}
        return {name: value for name, value in options.items() if value != getattr(GaussianProcess, name)}

    def fit(self, problem: Problem) -> Fit:
        with np.errstate(all="ignore"):
            return fit_processes(problem, get_kernel(self.kernel), self.inducing)
