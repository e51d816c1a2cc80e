"""A model's scores on any number of rows, added up block by block."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nllfit.families.distribution import Floats
from nllfit.fits.applying import Counts, Opened, check_level, count_unfamiliar, read_labelled
from nllfit.fits.familiar import unfamiliar_warning
from nllfit.fits.outcome import Outcome
from nllfit.fits.record import Record
from nllfit.fits.sketch import fingerprints_match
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
    """Whether these are the rows that were fitted, give or take a few, or some rounding."""
    is_plain: bool
    unfamiliar: Counts

    @staticmethod
    def of(record: Record, data: Opened, level: float) -> "Verdict":
        check_level(level)
        with progress_bar("Scoring"):
            sums = data.tables().total(partial(_score, record, data.weights, level))
        require_rows(sums.tally)
        # A block with no censored row has scores that the others lack.
        names = [name for name in sums.scores[0] if all(name in block for block in sums.scores)]
        scores = as_table({name: pooled([block[name] for block in sums.scores]) for name in names})
        if record.sketch:
            is_in_sample = record.sketch.matches(sums.waves, sums.tally.used, record.n_rows)
        else:
            is_in_sample = fingerprints_match(sums.fingerprint.tolist(), record.fingerprint)
        return Verdict(record, level, scores, sums.tally, is_in_sample, not sums.unplain_blocks, sums.unfamiliar)

    def remarks(self) -> Iterator[str]:
        """What a reader of the scores needs to know."""
        record, rows = self.record, self.tally.used
        if self.is_in_sample:
            yield f"In-sample: these {rows:,} rows match those fitted, or nearly, so the scores flatter the model."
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
        if self.is_plain and "crps" in self.scores.index and "rmse" not in self.scores.index:
            yield "There is no rmse, since the model gives some rows no finite mean."
        if sentence := left_out(self.tally):
            yield sentence
        if sentence := unfamiliar_warning(self.unfamiliar):
            yield sentence


class _Sums(NamedTuple):
    """What adds up across blocks."""

    tally: Tally
    fingerprint: Floats
    waves: Floats
    """The sums of the record's sketch, if it has one."""
    scores: list[dict[str, Moments]]
    unplain_blocks: int
    unfamiliar: Counts


def _score(record: Record, weights: Any, level: float, table: Table) -> _Sums:
    cases = Cases.of(record, read_labelled(record, table, weights))
    outcome, frame = Outcome.of(record.response, record.family, table), cases.frame
    waves = record.sketch.sums(frame, outcome.numbers(frame)) if record.sketch else np.zeros(0)
    if not (tally := Tally.of(cases.source)).used:
        return _Sums(tally, np.zeros(3), waves, [], 0, Counter())
    moments = {name: Moments.of(values, cases.observed.weights) for name, values in cases.row_scores(level).items()}
    unfamiliar = count_unfamiliar(record, frame, with_dropped=False)  # The tally has those.
    return _Sums(tally, outcome.fingerprint(frame), waves, [moments], int(not is_plain(cases.observed)), unfamiliar)
