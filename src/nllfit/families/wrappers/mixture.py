"""A mixture of several distributions from one family."""

from dataclasses import replace

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family, Parameter, Params, moments
from nllfit.families.links import SOFTMAX
from nllfit.families.maths import Array
from nllfit.families.support import PROBABILITY
from nllfit.families.wrappers.blend import Blend
from nllfit.plumbing.spelling import write_call

MOST_COMPONENTS = 20


class Mixture(Blend):
    """Several components of one family, as in `mixture(normal, 3)`, each with its own parameters and a weight.

    The first formula applies to every component's first parameter. Components are numbered by its average, upwards.
    """

    name = "mixture"
    share_name = "weight"
    elsewhere = "gamlss.mx `gamlssMX`; flexmix"
    restarts = 8

    def __init__(self, family: str | Family = "normal", components: int = 2) -> None:
        from nllfit.families import get_family

        component = get_family(family)
        if type(components) is not int or not 2 <= components <= MOST_COMPONENTS:
            raise InputError(f"A mixture has from 2 to {MOST_COMPONENTS} components, not {components!r}.")
        if component.has_classes or any(p.columns or p.name == "weight" for p in component.parameters):
            raise InputError(f"A mixture of {component} cannot be told from a single one.")
        if component.adds_zeros:
            raise InputError("Each component's extra zeros cannot be told apart. Write zero_inflated(mixture(...)).")
        super().__init__(component)
        self.name, self.components = "mixture", components
        numbers = tuple(str(number + 1) for number in range(components))
        self.parameters = (
            *(replace(parameter, columns=numbers, barrier_distance=10.0) for parameter in component.parameters),
            Parameter("weight", "share", SOFTMAX, PROBABILITY, numbers[1:], numbers[0]),
        )

    def start(self, y: Array, weights: Array, **given: Array) -> Params:
        """Each component starts centred on its own slice of the sorted sample, and as broad as the whole."""
        order = np.argsort(y / given["trials"].clip(1) if "trials" in given else y, kind="stable")
        slices = np.empty(len(y))
        slices[order] = (np.cumsum(weights[order]) - weights[order] / 2) * self.components // weights.sum()
        starts = [self.component.start(y, weights * (0.02 + (slices == j)), **given) for j in range(self.components)]
        first, whole = self.parameters[0].name, self.component.start(y, weights, **given)
        stacked = {name: np.full(self.components, value) for name, value in whole.items()}
        stacked[first] = np.array([start[first] for start in starts])
        return stacked | {"weight": np.full(self.components, 1 / self.components)}

    def barrier_distance(self, y: Array, weights: Array) -> float | None:
        """No component gets narrower than half the step in which y is recorded, or a twentieth of the whole."""
        if self.support.discrete or len(steps := np.diff(np.unique(y))) == 0:
            return None
        return float(np.clip(np.log(moments(y, weights)[1] / np.median(steps)) + 0.6, 0.3, 3.0))

    def relabelling(self, raw: Array) -> Array:
        permutation = np.eye(self.components)[np.argsort(raw[: self.components], kind="stable")]
        matrix = np.zeros((len(raw), len(raw)))
        for parameter, at in self.layout():
            is_weight = parameter.name == "weight"
            matrix[at, at] = (permutation[1:] - permutation[0])[:, 1:] if is_weight else permutation
        return matrix

    def __repr__(self) -> str:
        return write_call("mixture", self.component, self.components)
