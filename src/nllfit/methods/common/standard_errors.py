"""The options that choose between model-based and robust standard errors."""

from dataclasses import dataclass

from nllfit.errors import InputError, unknown
from nllfit.formula.expressions import quote
from nllfit.formula.frame import Variable
from nllfit.formula.frames import Frames
from nllfit.formula.terms import Factor


@dataclass(frozen=True)
class StandardErrors:
    kind: str
    cluster: str | None

    def __post_init__(self) -> None:
        if self.kind not in ("model", "robust"):
            raise unknown("kind of errors", self.kind, ("model", "robust"))
        if not isinstance(self.cluster, str | None):
            raise InputError(f"cluster is the name of a column, not a {type(self.cluster).__name__}.")

    @property
    def is_robust(self) -> bool:
        return self.kind == "robust" or bool(self.cluster)

    @property
    def variables(self) -> list[Variable]:
        return [Variable(quote(self.cluster), "labels")] if self.cluster else []

    def clusters(self, frames: Frames) -> Factor | None:
        return next((Factor(str(variable), variable, frames.levels(variable)) for variable in self.variables), None)

    @property
    def notes(self) -> list[str]:
        clustering = f", clustered by {self.cluster}" if self.cluster else ""
        return [f"Standard errors are robust{clustering}."] if self.is_robust else []
