"""What a method is given, and the record that it returns."""

from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from nllfit.errors import unknown
from nllfit.families.base import Family
from nllfit.fits.familiar import Familiar
from nllfit.fits.predictor import Predictor
from nllfit.fits.problem import Problem
from nllfit.fits.sketch import Sketch
from nllfit.formula.response import Response
from nllfit.plumbing.arrays import Floats
from nllfit.plumbing.schema import stored
from nllfit.plumbing.spelling import write_call

Status: TypeAlias = Literal["converged", "boundary", "stopped", "evaluated"]


@stored("estimates", "parameters terms columns groups")
@dataclass(frozen=True)
class Estimates:
    """A table of numbers with a row for each (parameter, term)."""

    parameters: list[str]
    terms: list[str]
    columns: dict[str, Floats]
    groups: list[str] | None = None
    """A further level of the index, between those two."""


@stored("fit.basis", "counts_parameters is_robust degrees")
@dataclass(frozen=True)
class Basis:
    """What a fit's likelihood can be used for."""

    counts_parameters: bool = False
    """Whether it was maximised over a known number of them, so that likelihood ratios can be tested."""
    is_robust: bool = False
    """Whether its errors distrust the likelihood."""
    degrees: Floats | None = None
    """The degrees of freedom of each row of the coefficient table."""


@stored(
    "fit",
    "predictor status loglik edf log_evidence tables values history notes test_df",
    "marginal_loglik marginal_df basis",
)
@dataclass(frozen=True)
class Fit:
    """What a method found."""

    predictor: Predictor
    status: Status
    loglik: float
    edf: float
    log_evidence: float | None = None
    tables: dict[str, Estimates] = field(default_factory=dict)
    """The summary prints each under its name."""
    values: dict[str, Floats] = field(default_factory=dict)
    history: list[float] = field(default_factory=list)
    """The loss at each iteration."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the summary, on how the fit was made."""
    test_df: float | None = None
    """The degrees of freedom for a likelihood-ratio test, where a penalty makes them differ from `edf`."""
    marginal_loglik: float | None = None
    """With random effects integrated out."""
    marginal_df: float | None = None
    """How many numbers that was maximised over."""
    basis: Basis = field(default_factory=Basis)


@stored("model", "formula response family method weights n_rows total_weight fingerprint warnings fit familiar sketch")
@dataclass(frozen=True)
class Record:
    """Everything that a model knows, and that its file holds."""

    formula: str
    response: Response
    family: Family
    method: str
    weights: str | None
    """The column of weights, if they came from one."""
    n_rows: int
    total_weight: float
    fingerprint: list[float]
    """Sums over the response, by which to tell whether other rows are the ones that were fitted."""
    warnings: list[str]
    fit: Fit
    familiar: Familiar | None = None
    """What the fitted inputs were like. A file in format 1 does not say."""
    sketch: Sketch | None = None
    """By which to know the fitted rows again, even if a few are dropped or rounded."""


class Method:
    """A way to compute a family's parameters from the inputs."""

    name: ClassVar[str]
    predictor: ClassVar[type[Predictor]]
    """What its fit holds. Naming it here imports it, so that a saved model opens without importing JAX."""
    works_in_blocks: ClassVar[bool] = False
    """Whether it can fit streamed files and Dask frames. Any other method is refused them before they are read."""
    takes_gaps: ClassVar[bool] = False
    """Whether it keeps rows with missing inputs."""

    @property
    def holds_rows_out(self) -> bool:
        """Whether it judges itself on rows that it does not fit. Only then does it take a `Problem.hold_out`."""
        return False

    @property
    def columns(self) -> list[str]:
        """Columns that the method's own options name, and that `.` therefore leaves out."""
        return []

    def options(self) -> dict[str, Any]:
        """The arguments that make this method again, without those left at their defaults."""
        own: tuple[Field[Any], ...] = fields(self) if is_dataclass(self) else ()
        chosen = {each.name: value for each in own if (value := getattr(self, each.name)) != each.default}
        return {name: value.item() if isinstance(value, np.generic) else value for name, value in chosen.items()}

    def all_options(self) -> dict[str, Any]:
        """Those left at their defaults too."""
        return {each.name: getattr(self, each.name) for each in fields(self)} if is_dataclass(self) else {}

    def with_options(self, **options: Any) -> Self:
        for name in options.keys() - self.all_options():
            raise unknown(f"{self.name} option", name, self.all_options())
        return type(self)(**self.all_options() | options)

    def fit(self, problem: Problem) -> Fit:
        raise NotImplementedError

    def __repr__(self) -> str:
        return write_call(self.name, **self.options())
