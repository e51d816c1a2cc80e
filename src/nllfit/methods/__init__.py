"""The ways to compute a family's parameters from the inputs. Each returns a plain record of its fit."""

from collections.abc import Mapping

from nllfit.errors import InputError
from nllfit.fits.record import Method
from nllfit.methods.additive import Additive
from nllfit.methods.boosting import Boosting
from nllfit.methods.function import Function
from nllfit.methods.gp import GaussianProcess
from nllfit.methods.network import Network
from nllfit.plumbing.spelling import build

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Additive, Network, Boosting, GaussianProcess, Function)
}


def get_method(method: str | Method, known: Mapping[str, type[Method]] = METHODS) -> Method:
    """A method, from itself or its spelling."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise InputError(f"The method must be a name such as 'additive' or a method object, not {method!r}.")
    return build(method, "method", known)
