"""Predict the whole distribution of a quantity from a table.

model = nllfit.fit("rent ~ area + s(year); sigma ~ area", table, family="gamma")
model.predict(new_rows).quantile(0.9)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nllfit.errors import ConvergenceError, FitWarning, InputError

if TYPE_CHECKING:
    from nllfit.api import fit as fit
    from nllfit.api import load as load
    from nllfit.families.base import Family as Family
    from nllfit.families.distribution import Distribution as Distribution
    from nllfit.families.distribution import distribution as distribution
    from nllfit.methods.additive import Additive as Additive
    from nllfit.model import Model as Model

# Each name is imported when first used, so that `nllfit --help` does not wait for pandas and JAX.
_HOMES = {
    "fit": "api",
    "load": "api",
    "Model": "model",
    "Family": "families.base",
    "Distribution": "families.distribution",
    "distribution": "families.distribution",
    "Additive": "methods.additive",
}

__all__ = ["ConvergenceError", "FitWarning", "InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nllfit")
    if name not in _HOMES:
        raise AttributeError(f"module 'nllfit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"nllfit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
