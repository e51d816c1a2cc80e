"""A column of a text file, and what its cells mean."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nllfit.errors import InputError
from nllfit.tables import dates
from nllfit.tables.columns import Labels, Level, as_level, stray_advice, to_numbers
from nllfit.tables.header import tidy
from nllfit.tables.options import File
from nllfit.tables.text import notation
from nllfit.tables.words import Mask, Words, matches, unprotected


class Reading(NamedTuple):
    """How a whole column is written, which one block of it cannot tell."""

    kind: str
    is_factor: bool
    has_strays: bool
    decimal: str | None
    unit: str
    day_first: bool | None

    @property
    def is_values(self) -> bool:
        return self.kind in ("numbers", "dates") and not (self.is_factor or self.has_strays)


@dataclass
class Cells:
    """A column that is not plain numbers is read through its distinct words."""

    name: str
    text: pa.ChunkedArray
    file: File
    marks: set[str]
    """The decimal marks that the start of the file shows."""
    place: Callable[[int], str]
    known: Collection[Level] = ()
    """The levels, if a fitted model has this column as a factor."""
    settled: Reading | None = None
    """Given where these are only some of the column's cells."""

    def column(self) -> Any:
        if self.known or self.is_factor:
            return pd.Series(pd.Categorical.from_codes(self.labels.codes, pd.Index(self.labels.levels, dtype=object)))
        values = self._values
        if self._strays.any():  # They stay words among numbers, to be reported wherever the column is used.
            values = values.astype(object).mask(self._strays, pd.Series(self._words.to_pylist(), dtype=object))
        return values.take(self._codes).reset_index(drop=True)

    @cached_property
    def is_factor(self) -> bool:
        if self.settled:
            return self.settled.is_factor
        if self._kind == "numbers":
            are_whole = matches(self._words, r"\d+") == matches(self._words, notation.LIKE_NUMBER)
            return bool(matches(self._words, notation.CODE).any() and (are_whole | self._absent).all())
        return self._kind == "words" or (self._kind == "answers" and (~self._absent).sum() <= 2)

    def numbers(self) -> NDArray[np.float64]:
        if self._strays.any():
            word, kind = (
                self._words[int(self._strays.argmax())].as_py(),
                "dates" if self._kind == "dates" else "numbers",
            )
            raise InputError(f"{self._quote(self._strays)}, but it should hold {kind}. {stray_advice(self.name, word)}")
        return np.asarray(to_numbers(self._values))[self._codes]

    @cached_property
    def labels(self) -> Labels:
        if self.known:
            levels = self._known_levels()
        elif self._kind == "words" or (self.settled.has_strays if self.settled else self._strays.any()):
            levels = self._spellings(self._empty)
        else:
            levels = self._spellings(self._absent) if self.is_factor else self._typed_levels()
        codes, distinct = pd.factorize(np.array(levels, dtype=object))
        if not (self.known or self.file.keep_case):
            self._refuse_case_twins(codes, distinct.tolist())
        return Labels(codes[self._codes], distinct.tolist())

    def reading(self) -> Reading:
        has_strays = self._kind != "words" and bool(self._strays.any())
        if self.is_factor or has_strays:
            _ = self.labels  # Refuses levels that differ only in case.
        decimal, day_first = self._kind == "numbers" and self._decimal, self._kind == "dates" and self._day_first
        return Reading(self._kind, self.is_factor, has_strays, decimal or None, self._unit, day_first)

    def examples(self, most: int) -> dict[int | str, tuple[str, int]]:
        """Words with their first rows: one of each form, under its number, and the first `most`, under themselves."""
        rows = np.unique(self._codes, return_index=True)[1]
        forms, firsts = np.unique(2 * notation.forms(self._words) + self._absent, return_index=True)
        places = np.r_[firsts, : min(most, len(rows))]
        words, rows = self._words.take(places).to_pylist(), rows[places]
        keys = [*forms.tolist(), *words[len(forms) :]]
        return dict(zip(keys, zip(words, rows.tolist(), strict=True), strict=True))

    def _spellings(self, missing: Mask) -> list[Any]:
        return [None if gone else tidy(word) for word, gone in zip(self._words.to_pylist(), missing, strict=True)]

    def _typed_levels(self) -> list[Any]:
        def level(word: str, value: Any) -> Level:
            if self._kind in ("truths", "answers"):
                return bool(value)
            # A float would merge two long identifiers.
            return int(word) if word.isdecimal() and len(word) < 100 else as_level(value)

        pairs = zip(self._words.to_pylist(), self._values, strict=True)
        return [None if pd.isna(value) else level(word, value) for word, value in pairs]

    def _known_levels(self) -> list[Any]:
        """A word is the model's level that is spelled so, or failing that, missing, or the level that it stands for."""
        known = {str(level) for level in self.known}
        words = zip(self._words.to_pylist(), self._spellings(self._absent), strict=True)
        levels = [word if word in known else spelling for word, spelling in words]
        if known.issuperset(filter(None, levels)):
            return levels
        typed = self._typed_levels()
        places = Labels(self._codes, typed).positions(list(self.known))
        return [
            value if place >= 0 and value is not None and level not in known else level
            for level, value, place in zip(levels, typed, places, strict=True)
        ]

    def _refuse_case_twins(self, codes: NDArray[np.intp], levels: list[Level]) -> None:
        seen: dict[str, Level] = {}
        for code, level in enumerate(levels):
            if (twin := seen.setdefault(str(level).casefold(), level)) != level:
                raise InputError(
                    f"{self._quote(codes == code)}, which differs only in case from {twin!r}. Spell them alike, or if "
                    "they are different levels, use --keep-case (in Python, nllfit.File(path, keep_case=True))."
                )

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        written = self.text.combine_chunks()
        return unprotected(pc.utf8_trim_whitespace(written.dictionary)).dictionary_encode().take(written.indices)

    @property
    def _words(self) -> pa.Array:
        return self._encoded.dictionary

    @property
    def _codes(self) -> NDArray[np.intp]:
        return np.asarray(self._encoded.indices)

    @cached_property
    def _empty(self) -> Mask:
        return np.asarray(pc.is_in(self._words, pa.array([*notation.MISSING, *self.file.missing_words])))

    @cached_property
    def _absent(self) -> Mask:
        return self._empty | matches(self._words, notation.MISSING_VALUE)

    def _all(self, pattern: str) -> bool:
        return bool((matches(self._words, pattern) | self._absent).all())

    @cached_property
    def _kind(self) -> str:
        """What at least half of the distinct words are, so that a stray one changes nothing."""
        if self.settled:
            return self.settled.kind
        for kind, pattern in (
            ("dates", dates.LIKE_DATE),
            ("numbers", notation.LIKE_NUMBER),
            ("truths", notation.TRUE_OR_FALSE),
        ):
            if 2 * (matches(self._words, pattern) & ~self._absent).sum() >= max((~self._absent).sum(), kind == "dates"):
                return kind
        is_answers = any(map(self._all, notation.ANSWERS)) and not matches(self._words, "None").any()
        return "answers" if is_answers else "words"

    @property
    def _decimal(self) -> str:
        stated = self.file.decimal or (self.settled and self.settled.decimal)
        return stated or notation.decimal_mark(self._present, self.marks, self._quote)

    @property
    def _unit(self) -> str:
        return self.settled.unit if self.settled else notation.first_unit(self._present)

    @property
    def _day_first(self) -> bool | None:
        if self.file.day_first is not None:
            return self.file.day_first
        return self.settled.day_first if self.settled else dates.is_day_first(self._present, self._quote)

    @cached_property
    def _present(self) -> Words:
        return pc.if_else(self._absent, None, self._words)

    @cached_property
    def _values(self) -> pd.Series:
        """What each word stands for, if anything."""
        words = self._present
        if self._kind == "dates":
            return dates.read_dates(words, self._day_first, self._quote)
        if self._kind in ("truths", "answers"):
            is_truth = matches(words, "|".join([notation.TRUE_OR_FALSE, *notation.ANSWERS]))
            return pd.Series(np.where(is_truth, matches(words, notation.TRUE), np.nan))
        return pd.Series(notation.read_numbers(words, self._decimal, self._unit))

    @cached_property
    def _strays(self) -> Mask:
        return self._values.isna().to_numpy() & ~self._absent

    def _quote(self, chosen: Mask) -> str:
        row = int(chosen[self._codes].argmax())
        return f"Column {self.name!r} has {self._encoded[row].as_py()[:80]!r} in {self.place(row)}"
