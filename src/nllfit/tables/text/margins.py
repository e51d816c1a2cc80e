"""Rows at the top and the foot of a table that are not data: units, totals and notes."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from nllfit.tables.text import notation
from nllfit.tables.text.rows import RaggedRows
from nllfit.tables.words import Mask, matches

_SIGNS = "[ -@−€£¥₹≤≥’\u00a0\u202f]*"
_VALUE = rf"(ND)?{_SIGNS}\d{_SIGNS}([eE][-+]?\d+|[ T]\d\d?:\d\d.*)?|\d\d?[- ]\w+[- ]\d\d.*|N\.?D\.?|n\.?d\.?|BDL|#.*!"
"""Roughly a number or a date, or what stands for one that was not detected or could not be computed."""
_PROSE = r"(?s)[*©].*|.*:(\s.*)?|(\S+\s+){3}.*"
_TOTAL = r"(?i)(.* )?(totals?|totale|totaal|sum|summe|gesamt\w*|insgesamt|all|overall)([ :(].*)?"
_MEAN = r"(?i)(mean|average|avg|mittelwert|moyenne)([ :(].*)?"
_STATISTIC = rf"{_TOTAL}|{_MEAN}|(?i)(median|min|max|minimum|maximum|s\.?d\.?|st\.?d.*|count|n):?"
_MOST_UNIT_ROWS = 3
_LEAST_ADDED, _LEAST_EXCEEDED = 4, 50
"""A value may by chance be the sum of fewer that are not zero, or exceed the sum of fewer."""
_NEAR_MEAN = 0.2
"""In standard deviations. The rows at hand give the mean of the whole table to about this."""
_ROUNDING = 1e-3
"""How far a total may be from the sum of values that were rounded when they were saved."""


class Margin:
    """Some rows from one end of a table."""

    def __init__(self, rows: RaggedRows, width: int) -> None:
        self.rows, self.width = rows, width
        self.cells = pc.utf8_trim_whitespace(rows.columns(np.arange(width)))
        self.is_value, self.is_empty = self._where(_VALUE), self._where(notation.MISSING_VALUE)
        self.is_word = ~self.is_value & ~self.is_empty
        self.holds_values = self.is_value.sum(axis=0) >= np.maximum(self.is_word.sum(axis=0), 1)

    def units(self) -> int:
        """How many of the first rows give units or formats: they have words, and only words, where values belong."""
        strays = (self.is_word & self.holds_values).sum(axis=1)
        # Beside other words, a single one is as likely a mistyped value.
        is_units = ~self.is_value.any(axis=1) & (strays >= np.clip(self.is_word.sum(axis=1), 1, 2))
        count = _leading(is_units)
        return count if count <= _MOST_UNIT_ROWS and not is_units[count:].any() else 0

    def footer(self, is_whole: bool, mark: str) -> int:
        """The first of the closing rows of totals and notes. `is_whole` if the table has no rows above these."""
        end = first = len(self.rows)
        if self.is_word[-1].any():
            is_note = self._notes()
            end -= _leading(is_note[::-1])
            first -= _leading((is_note | self._where(_STATISTIC).any(axis=1))[::-1])
        numbers = notation.read_numbers(self.cells, mark, notation.UNIT).reshape(-1, self.width)
        candidates = range(max(first - 1, 2), end)
        return next((at for at in candidates if self._sums_up(numbers[:at], numbers[at], is_whole)), end)

    def _where(self, pattern: str) -> Mask:
        return matches(self.cells, pattern).reshape(-1, self.width)

    def _notes(self) -> Mask:
        """A note starts with a word, and differs from the table's rows in two ways. A bad row may differ in one."""
        lead = np.arange(len(self.rows)), (~self.is_empty).argmax(axis=1)
        signs = np.array(
            [
                self._where(_PROSE)[lead],
                self.holds_values[lead[1]],
                self.rows.widths != self.width,
                np.diff(self.rows.lines, prepend=self.rows.lines[0]) > 1,
                ~self.is_value.any(axis=1) & (2 * self.is_empty.sum(axis=1) >= self.width),
            ]
        )
        signs &= self.is_word[lead]
        is_unusual = signs[:, : (len(self.rows) + 1) // 2].mean(axis=1) < 0.5
        return signs[is_unusual].sum(axis=0) >= 2

    def _sums_up(self, above: NDArray[np.float64], row: NDArray[np.float64], is_whole: bool) -> bool:
        """Whether a row holds totals or means. A label is not enough, since Total may be the name of a firm."""
        at, is_given = len(above), np.isfinite(row) & np.isfinite(above).any(axis=0)
        above, row = np.where(np.isfinite(above), above, np.nan)[:, is_given], row[is_given]
        sums, lowest = np.nansum(above, axis=0), np.nanmin(above, axis=0)
        is_sum = np.isclose(row, sums, rtol=_ROUNDING)
        if self._is_first_labelled(at, _MEAN):
            return bool((np.abs(row - np.nanmean(above, axis=0)) <= _NEAR_MEAN * np.nanstd(above, axis=0)).any())
        if self._is_first_labelled(at, _TOTAL):
            return bool((is_sum | (row > np.nanmax(above, axis=0)) | (row < lowest)).any())
        # With no label, the sums must be too exact, or too large, to be chance.
        counts = (np.abs(above) > 0).sum(axis=0)
        exceeds = (row > sums) & (lowest >= 0) & (counts >= _LEAST_EXCEEDED)
        adds_up = is_sum & (counts >= _LEAST_ADDED) if is_whole else exceeds
        stands_out = (self.is_empty[at] & ~self.is_empty[:at].any(axis=0)) | (self.is_word[at] & self.holds_values)
        is_every_number = (adds_up & (counts > _LEAST_ADDED)).all()
        return bool(adds_up.any() and (stands_out.any() or is_every_number or adds_up.sum() >= max(2, len(row) / 2)))

    def _is_first_labelled(self, at: int, pattern: str) -> bool:
        """A label that is higher up in its column too is one of a factor's levels."""
        if not self.is_word[at].any():
            return False
        labels = self._where(pattern)
        return bool((labels[at] & ~labels[:at].any(axis=0)).any())


def _leading(chosen: Mask) -> int:
    return int(np.argmin(np.r_[chosen, False]))
