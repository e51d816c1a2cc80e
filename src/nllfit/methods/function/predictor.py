"""A fitted function, as far as prediction needs it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.families.maths import Array
from nllfit.fits.predictor import Draws, NormalPredictor, Uncertainty
from nllfit.formula.frame import Frame, Variable
from nllfit.methods.function.inputs import Columns, Inputs, Source, read_inputs
from nllfit.methods.function.unknowns import Unknowns
from nllfit.plumbing.parallel import map_threads
from nllfit.plumbing.schema import stored

if TYPE_CHECKING:
    from nllfit.methods.function.curve import OwnCurve

PROBED_ROWS = 8


@stored(
    "function.predictor",
    "family sources unknowns estimates centre root degrees block_rows probe probed",
    "is_at_boundary",
)
@dataclass
class FunctionPredictor(NormalPredictor):
    family: Family
    sources: list[Source]
    unknowns: Unknowns
    estimates: Array
    centre: Array
    """The estimates, corrected for small samples."""
    root: Array
    """The covariance of the values about the centre is root rootᵀ."""
    degrees: float
    """Of the location's standard error."""
    block_rows: int
    probe: Columns
    probed: Array
    """The raw values in the made-up rows of the probe."""
    is_at_boundary: bool = False

    if TYPE_CHECKING:
        curve: OwnCurve = None  # type: ignore[assignment]  # Code, so no field: a model file holds the fields.

    @property
    def variables(self) -> list[Variable]:
        return [source.variable for source in self.sources]

    def with_function(self, function: Callable[..., Any] | None) -> FunctionPredictor:
        if not callable(function):
            raise InputError(
                "This model was fitted with a function of your own, and a model file holds no code. "
                "Open it in Python with nllfit.load(path, function=your_function)."
            )
        from nllfit.methods.function.curve import OwnCurve

        ready = copy.copy(self)
        try:
            ready.curve = OwnCurve(function, self.family, self.unknowns, self.probe, self.block_rows)
        except Exception as error:  # It is the user's code, and the file is not to blame.
            raise InputError(f"That is not the function that this model was fitted with. {error}") from error
        found = ready.curve.raw(self.estimates, Inputs(PROBED_ROWS, self.probe))
        size = np.abs(np.nan_to_num(self.probed, posinf=0, neginf=0)).max(axis=1, keepdims=True)
        if not np.isclose(found, self.probed, rtol=1e-9, atol=1e-9 * size, equal_nan=True).all():
            raise InputError(
                "That is not the function that this model was fitted with: it gives other results for the same values. "
                "Give nllfit.load the original."
            )
        return ready

    def _each_block(self, work: Callable[[Inputs], Array], frame: Frame, *shape: int) -> Array:
        inputs = read_inputs(self.sources, frame)
        parts = map_threads(lambda rows: work(inputs[rows]), inputs.split(self.block_rows))
        return np.concatenate([np.empty((0, *shape)), *parts])

    def _legal_raw(self, values: Array, frame: Frame) -> Array:
        raw = self._each_block(lambda inputs: self.curve.raw(values, inputs).T, frame, len(self.family.labels))
        require_legal(self.family, raw, frame, "The function is not defined there.")
        return raw

    def raw(self, frame: Frame) -> tuple[Array, None]:
        return self._legal_raw(self.estimates, frame), None

    def limits(self, frame: Frame) -> Array | None:
        return self.raw(frame)[0] if self.is_at_boundary else None

    def _moves(self, inputs: Inputs, directions: Array) -> Array:
        """How the linear predictors follow some moves of the values, (rows, k, moves)."""
        parts = (np.nan_to_num(part) for part in self.curve.jacobian(self.centre, inputs)[1])
        return np.stack([np.broadcast_to(part.T @ directions, (len(inputs), directions.shape[1])) for part in parts], 1)

    def uncertainty(self, frame: Frame) -> Uncertainty:
        def covariances(inputs: Inputs) -> Array:
            moves = self._moves(inputs, self.root)
            return np.einsum("raj,rbj->rab", moves, moves)

        k = len(self.family.labels)
        return Uncertainty(
            self._legal_raw(self.centre, frame), self._each_block(covariances, frame, k, k), self.degrees
        )

    def estimation_errors(self, frame: Frame, draws: Draws) -> Array:
        errors, k = (
            self.root @ draws.shared().standard_normal((self.root.shape[1], draws.count)),
            len(self.family.labels),
        )
        return self._each_block(lambda inputs: self._moves(inputs, errors), frame, k, draws.count).transpose(2, 0, 1)

    def pull_back(self, frame: Frame, slopes: Array) -> Array:
        inputs = read_inputs(self.sources, frame)
        parts = [self.curve.pull_back(self.estimates, inputs[at], slopes[at].T) for at in inputs.split(self.block_rows)]
        return np.nan_to_num(sum(parts, np.zeros(len(self.estimates))))

    def gradient_covariance(self, gradients: Array) -> Array:
        return (gradients @ self.root) @ (gradients @ self.root).T


def require_legal(family: Family, raw: Array, frame: Frame, remedy: str, when: str = "") -> None:
    """Refuse the first row, among raw values (rows, k), for which the function gave no legal parameter."""
    for parameter, at in family.layout():
        if not (legal := np.isfinite(raw[:, at]).all(axis=1)).all():
            rule = f"must {parameter.link.condition[0]}, each " if parameter.link.condition else "must be "
            limits = parameter.link.range.description.replace("any number", "finite")
            raise InputError(
                f"{when}The function gives a NaN or an illegal value for {parameter.name} in "
                f"{frame.place(int(legal.argmin()))}: it {rule}{limits}. {remedy}"
            )
