"""A model's scores on any number of rows, added up block by block."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nllfit.families.maths import Array
from nllfit.fits.applying import Opened, check_level, read_labelled
from nllfit.fits.outcome import Outcome
from nllfit.fits.record import Record
from nllfit.formula.frames import Tally
from nllfit.plumbing.progress import progress_bar
from nllfit.report.cases import Cases, left_out, require_rows
from nllfit.scores.means import Moments, as_table, pooled
from nllfit.scores.rules import is_plain
from nllfit.tables.table import Table


@dataclass(frozen=True)
class Verdict:
    record: Record
    level: float
    scores: pd.DataFrame
    tally: Tally
    is_in_sample: bool
    """Whether these are the very rows that were fitted."""
    is_plain: bool

    @staticmethod
    def of(record: Record, data: Opened, level: float) -> "Verdict":
        check_level(level)
        with progress_bar("Scoring"):
            tally, sums, blocks, unplain = data.tables().total(partial(_score, record, data.weights, level))
        require_rows(tally)
        # A block with no censored row has scores that the others lack.
        names = [name for name in blocks[0] if all(name in block for block in blocks)]
        scores = as_table({name: pooled([block[name] for block in blocks]) for name in names})
        rounding = 1e-11 * np.array([sums[0], np.sqrt(sums[0] * sums[2]), sums[2]])
        is_in_sample = bool((np.abs(sums - record.fingerprint) <= rounding).all())
        return Verdict(record, level, scores, tally, is_in_sample, not unplain)

    def remarks(self) -> Iterator[str]:
        """What a reader of the scores needs to know."""
        record, rows = self.record, self.tally.used
        if self.is_in_sample:
            yield f"In-sample: these {rows:,} rows match those fitted, so the scores flatter the model."
        else:
            yield (
                f"Held-out, provided that none of these {rows:,} rows was among the {record.n_rows:,} fitted. "
                "The model can tell only that the two tables differ."
            )
        if record.response.is_transformed:
            yield f"The scores are on the scale of {record.response.name}."
        if not self.is_plain:
            yield "With censored or truncated rows, only the NLL is a fair score."
        elif "coverage" in self.scores.index and record.family.support.closed:
            yield "An interval takes in the whole of a point mass at each end, so its coverage should exceed its level."
        if sentence := left_out(self.tally):
            yield sentence


def _score(
    record: Record, weights: Any, level: float, table: Table
) -> tuple[Tally, Array, list[dict[str, Moments]], int]:
    cases = Cases.of(record, read_labelled(record, table, weights))
    if not (tally := Tally.of(cases.source)).used:
        return tally, np.zeros(3), [], 0
    moments = {name: Moments.of(values, cases.observed.weights) for name, values in cases.row_scores(level).items()}
    sums = Outcome.of(record.response, record.family, table).fingerprint(cases.frame)
    return tally, sums, [moments], int(not is_plain(cases.observed))
