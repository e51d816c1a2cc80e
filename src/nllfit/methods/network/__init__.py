"""The network method: an ensemble of neural networks computes every parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from nllfit.errors import InputError, unknown
from nllfit.fits.problem import Problem
from nllfit.fits.record import Fit, Method
from nllfit.learning.layers import ACTIVATIONS
from nllfit.methods.network.predictor import NetworkPredictor
from nllfit.plumbing.checking import require_whole

MOST_LAYERS, MOST_WIDTH, MOST_MEMBERS = 32, 4096, 256
"""Far beyond what a table needs, and short of what would exhaust memory."""
MOST_STEPS = 10_000_000
"""The schedule is computed in single precision, which counts exactly only a little further."""


@dataclass(frozen=True, repr=False)
class Network(Method):
    """An ensemble of networks whose densities are mixed. A parameter with no formula uses the first formula's inputs.

    An option left at None follows the size of the table.
    """

    name = "network"
    predictor = NetworkPredictor
    works_in_blocks = True
    takes_gaps = True

    widths: Sequence[int] | None = None
    """The number of units in each hidden layer."""
    activation: str = "silu"
    members: int | None = None
    plain: bool = False
    """Train on the bare NLL of every row, with no embeddings, reweighting, early stopping or calibration."""
    steps: int | None = None
    """The most steps that each member takes."""
    learning_rate: float = 0.02
    weight_decay: float | None = None

    def __post_init__(self) -> None:
        if self.widths is not None:
            if not isinstance(self.widths, list | tuple) or not self.widths:
                raise InputError(f"widths lists the units in each hidden layer, as in [64, 64], not {self.widths!r}.")
            if len(self.widths) > MOST_LAYERS:
                raise InputError(f"widths lists {len(self.widths):,} layers. The limit is {MOST_LAYERS}.")
            for width in self.widths:
                require_whole("Each of the widths", width, 1, MOST_WIDTH)
            object.__setattr__(self, "widths", [int(width) for width in self.widths])
        if not isinstance(self.activation, str) or self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)
        for name, most in (("members", MOST_MEMBERS), ("steps", MOST_STEPS)):
            if (count := getattr(self, name)) is not None:
                require_whole(name, count, 1, most)
        if not isinstance(self.plain, bool):
            raise InputError(f"plain is True or False, not {self.plain!r}.")
        if not isinstance(self.learning_rate, Real) or not 0 < self.learning_rate <= 1:
            raise InputError(f"learning_rate is a number above 0 and at most 1, not {self.learning_rate!r}.")
        decay = self.weight_decay
        if decay is not None and not (isinstance(decay, Real) and 0 <= decay < 1 / self.learning_rate):
            raise InputError(f"weight_decay is a number from 0 to below 1 / learning_rate, not {decay!r}.")

    @property
    def holds_rows_out(self) -> bool:
        return not self.plain

    def fit(self, problem: Problem) -> Fit:
        from nllfit.methods.network.fitting import fit_network  # Prediction alone never imports JAX.

        return fit_network(problem, self)
