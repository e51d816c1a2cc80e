"""How series begin. One with no values yet is given a first value on each path, drawn from those of its like."""

from dataclasses import dataclass

import numpy as np

from nllfit.families.support import Support
from nllfit.learning.inputs import Features
from nllfit.plumbing.schema import stored
from nllfit.series.arrays import Floats
from nllfit.series.panel import Panel

_PRIOR_SERIES = 5
"""Each level's mean is shrunk, as if it had so many more series that were average."""
_QUANTILES = 200


@stored("series.openings", "cushion slopes effects residuals")
@dataclass(frozen=True)
class Openings:
    """A regression of the first values, stretched over the real line, on the static columns."""

    cushion: float
    """Added first, since a value may be 0."""
    slopes: Floats
    effects: Floats
    """Of each row in the table of embeddings."""
    residuals: Floats
    """Evenly spaced quantiles."""

    @staticmethod
    def learn(panel: Panel, static: Features, embedding_rows: int, support: Support) -> "Openings":
        seen = np.flatnonzero(~np.isnan(panel.y))
        series, firsts = np.unique(panel.owners[seen], return_index=True)
        y, begun = panel.y[seen[firsts]], static.take(series)
        cushion = float(np.min(y, where=y > 0, initial=1) / 2) if support.closed and support.upper == np.inf else 0.0
        values = support.to_real(y + cushion)
        inputs, effects = begun.direct.astype(float), np.zeros(embedding_rows)
        slopes = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T @ (values - values.mean()))
        values = values - inputs @ slopes
        for column in begun.codes.T:
            sums = np.bincount(column, values - values.mean(), embedding_rows)
            counts = np.bincount(column, minlength=embedding_rows)
            shrunk = np.append(0, sums[1:] / (counts[1:] + _PRIOR_SERIES))
            effects, values = effects + shrunk, values - shrunk[column]
        return Openings(cushion, slopes, effects, np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES))

    def draw(self, rng: np.random.Generator, static: Features, support: Support) -> Floats:
        """One for each row."""
        centres = static.direct @ self.slopes + self.effects[static.codes].sum(axis=1)
        values = support.from_real(centres + rng.choice(self.residuals, len(centres)))[0]
        return np.maximum(values - self.cushion, support.lower)
