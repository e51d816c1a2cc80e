"""How much a model's predictions rely on each of its inputs."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.fits.abilities import HasContributions, HasTerms, Summand, innermost, summands
from nllfit.fits.applying import read_labelled
from nllfit.fits.predictor import Predictor, Uncertainty
from nllfit.fits.record import Record
from nllfit.formula.frame import Frame, Variable, read_frame
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.checking import require_whole
from nllfit.scores.likelihood import nll
from nllfit.scores.means import mean_of_rows


def permutation_importance(record: Record, data: Any, *, repeats: int = 3, seed: int = 0) -> pd.DataFrame:
    """For each column, the `increase` in mean NLL when it is shuffled, and its `std_error`, largest first."""
    require_whole("repeats", repeats, 1)
    family, frame, observed = read_labelled(record, data)
    if frame.n_rows < 2:
        raise InputError(f"Shuffling needs at least 2 rows with the inputs and the response, not {frame.n_rows}.")
    predictor, rng = record.fit.predictor, np.random.default_rng(seed)
    table = frame.table if frame.kept is None else frame.table.take(frame.kept)

    inputs = read_frame(table, predictor.variables)
    located = predictor.locate(family, inputs, uncertainty=False)
    shuffled_in = _Shuffler(predictor, family, inputs, located)

    def losses(located: Uncertainty) -> Floats:
        return nll(predictor.distribution(family, located, observed.given), observed)

    def donors() -> Ints:
        if frame.frequencies is None:
            return rng.permutation(frame.n_rows)
        return rng.choice(frame.n_rows, frame.n_rows, p=frame.weights / frame.weights.sum())

    columns = list(shuffled_in.readers)
    intact, shuffles, increases = losses(located), [donors() for _ in range(repeats)], []
    for name in columns:
        shuffled = [losses(shuffled_in(name, rows)) for rows in shuffles]
        with np.errstate(invalid="ignore"):
            increases.append(mean_of_rows(np.mean(shuffled, axis=0) - intact, observed.weights)[:2])
    result = pd.DataFrame(increases, index=pd.Index(columns, name="input"), columns=["increase", "std_error"])
    return result.sort_values("increase", ascending=False, kind="stable")


@dataclass(frozen=True)
class _Shuffler:
    """What `locate` gives when one column comes from other rows. Only what reads that column is worked out again."""

    predictor: Predictor
    family: Family
    frame: Frame
    located: Uncertainty

    def __call__(self, name: str, donors: Ints) -> Uncertainty:
        change = np.zeros((self.frame.n_rows, len(self.family.labels)))
        if self._shares is not None:
            for index, shares in enumerate(self._shares):
                change[:, index] = shares[name][donors] - shares[name] if name in shares else 0
        else:
            table = self.frame.table
            shuffled = read_frame(table.with_columns({name: table.take(donors).column(name)}), self.readers[name])
            if self._summands is None or self.located.between is not None:
                frame = replace(self.frame, values=self.frame.values | shuffled.values)
                return self.predictor.locate(self.family, frame, uncertainty=False)
            for summand in self._summands[name]:
                values = {v: shuffled.values.get(v, self.frame[v]) for v in summand.variables if v in self.frame.values}
                change[:, summand.linear_predictor] += summand(replace(self.frame, values=values)) - summand(self.frame)
        centre = self.located.centre
        return self.located._replace(centre=centre + (change if centre.ndim == 2 else change[:, None]))

    @cached_property
    def readers(self) -> dict[str, list[Variable]]:
        """The variables that read each column."""
        readers = defaultdict(list)
        for variable in self.frame.values:
            for name in variable.columns:
                readers[name].append(variable)
        return readers

    @cached_property
    def _summands(self) -> dict[str, list[Summand]] | None:
        if not isinstance(self.predictor, HasTerms):
            return None
        by_column = defaultdict(list)
        for summand in summands(self.predictor):
            for name in summand.columns:
                by_column[name].append(summand)
        return by_column

    @cached_property
    def _shares(self) -> list[dict[str, Floats]] | None:
        """Where a model has its own Shapley values, a column's share moves to the other rows in its place."""
        if not isinstance(inner := innermost(self.predictor), HasContributions):
            return None
        return [inner.contributions(self.frame, index)[1] for index in range(len(self.family.labels))]
