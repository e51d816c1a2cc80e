"""What `compare` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from nllfit.learning.splitter import Rows
from nllfit.model import Model
from nllfit.report import display


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    table: pd.DataFrame
    """Best first: each candidate's `nll` per row and its `difference` from the best's, with their standard errors."""
    model: Model
    """The winner, fitted to all but the test rows."""
    test_scores: pd.DataFrame | None
    """The winner's scores on the test rows."""
    test_rows: Rows
    """The positions of those rows in the data."""
    n_rows: int
    """The rows that the candidates were ranked on."""
    left_out: int
    """The held-out rows that some candidate could not predict, so that none was scored on them."""
    failures: dict[str, str]
    """Why each candidate that is not in the table failed."""
    plan: str
    notes: list[str]

    @property
    def best(self) -> str:
        return self.table.index[0]

    def __repr__(self) -> str:
        return display.as_text(self._blocks())

    def _repr_html_(self) -> str:
        return display.as_html(self._blocks())

    def as_object(self) -> dict[str, Any]:
        """As values that JSON can hold."""
        return {
            "best": self.best,
            "candidates": display.as_object(self.table),
            "test_scores": None if self.test_scores is None else display.as_object(self.test_scores),
            **{name: getattr(self, name) for name in ("n_rows", "left_out", "failures", "plan", "notes")},
        }

    def _blocks(self) -> list[display.Block]:
        blocks = [f"NLL per held-out row, on {self.n_rows:,} rows in {self.plan}. Lower is better.", self.table]
        blocks.append(f"The best is {self.best}.")
        if self.test_scores is not None:
            heading = f"Its scores on {len(self.test_rows):,} test rows, which took no part in the choice:"
            blocks += [heading, self.test_scores]
        return [*blocks, *self.notes, *(f"{name} failed: {reason}" for name, reason in self.failures.items())]
