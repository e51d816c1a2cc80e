"""How much a model's predictions rely on each of its inputs."""

from typing import Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.families.maths import Array
from nllfit.fits.applying import read_labelled
from nllfit.fits.record import Record
from nllfit.formula.frame import read_frame
from nllfit.plumbing.checking import require_whole
from nllfit.scores.likelihood import nll
from nllfit.scores.means import mean_of_rows
from nllfit.tables.table import Table


def permutation_importance(record: Record, data: Any, *, repeats: int = 3, seed: int = 0) -> pd.DataFrame:
    """For each column, the `increase` in mean NLL when it is shuffled, and its `std_error`, largest first."""
    require_whole("repeats", repeats, 1)
    family, frame, observed = read_labelled(record, data)
    if frame.n_rows < 2:
        raise InputError(f"Shuffling needs at least 2 rows with the inputs and the response, not {frame.n_rows}.")
    predictor, rng = record.fit.predictor, np.random.default_rng(seed)
    table = frame.table if frame.kept is None else frame.table.take(frame.kept)

    def losses(table: Table) -> Array:
        return nll(predictor.predict(family, read_frame(table, predictor.variables), observed.given, False), observed)

    def donors() -> Table:
        if frame.frequencies is None:
            return table.take(rng.permutation(frame.n_rows))
        return table.take(rng.choice(frame.n_rows, frame.n_rows, p=frame.weights / frame.weights.sum()))

    columns = list(dict.fromkeys(name for variable in predictor.variables for name in variable.columns))
    intact, shuffles, increases = losses(table), [donors() for _ in range(repeats)], []
    for name in columns:
        shuffled = [losses(table.with_columns({name: shuffle.column(name)})) for shuffle in shuffles]
        with np.errstate(invalid="ignore"):
            increases.append(mean_of_rows(np.mean(shuffled, axis=0) - intact, observed.weights)[:2])
    result = pd.DataFrame(increases, index=pd.Index(columns, name="input"), columns=["increase", "std_error"])
    return result.sort_values("increase", ascending=False, kind="stable")
