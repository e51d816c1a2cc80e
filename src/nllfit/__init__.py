"""Predict the whole distribution of a quantity from a table.

model = nllfit.fit("rent ~ area + s(year); sigma ~ area", table, family="gamma")
model.predict(new_rows).quantile(0.9)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nllfit.errors import ConvergenceError, FitWarning, InputError

if TYPE_CHECKING:
    from nllfit.api import blend as blend
    from nllfit.api import fit as fit
    from nllfit.api import load as load
    from nllfit.combining.auto import Auto as Auto
    from nllfit.families.base import Family as Family
    from nllfit.families.distribution import Distribution as Distribution
    from nllfit.families.distribution.stated import distribution as distribution
    from nllfit.families.wrappers.custom import CustomFamily as CustomFamily
    from nllfit.families.wrappers.mixture import Mixture as Mixture
    from nllfit.families.wrappers.zeros import Hurdle as Hurdle
    from nllfit.families.wrappers.zeros import ZeroInflated as ZeroInflated
    from nllfit.forecaster import Forecast as Forecast
    from nllfit.forecaster import Forecaster as Forecaster
    from nllfit.forecaster import fit_series as fit_series
    from nllfit.methods.additive import Additive as Additive
    from nllfit.methods.boosting import Boosting as Boosting
    from nllfit.methods.function import Between as Between
    from nllfit.methods.function import Function as Function
    from nllfit.methods.function import Linked as Linked
    from nllfit.methods.function import Positive as Positive
    from nllfit.methods.gp import GaussianProcess as GaussianProcess
    from nllfit.methods.network import Network as Network
    from nllfit.model import Model as Model
    from nllfit.selection import compare as compare
    from nllfit.selection import cross_validate as cross_validate
    from nllfit.selection import split as split
    from nllfit.selection.nested import likelihood_ratio_test as likelihood_ratio_test
    from nllfit.tables.options import File as File

# Each name is imported when first used, so that `nllfit --help` does not wait for pandas and JAX.
_HOMES = {
    "fit": "api",
    "fit_series": "forecaster",
    "load": "api",
    "blend": "api",
    "Model": "model",
    "Forecaster": "forecaster",
    "Forecast": "forecaster",
    "Family": "families.base",
    "Distribution": "families.distribution",
    "distribution": "families.distribution.stated",
    "Additive": "methods.additive",
    "Network": "methods.network",
    "Auto": "combining.auto",
    "Boosting": "methods.boosting",
    "GaussianProcess": "methods.gp",
    "Function": "methods.function",
    "Positive": "methods.function",
    "Between": "methods.function",
    "Linked": "methods.function",
    "CustomFamily": "families.wrappers.custom",
    "Mixture": "families.wrappers.mixture",
    "ZeroInflated": "families.wrappers.zeros",
    "Hurdle": "families.wrappers.zeros",
    "compare": "selection",
    "cross_validate": "selection",
    "split": "selection",
    "likelihood_ratio_test": "selection.nested",
    "File": "tables.options",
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
