"""A model's random effects, as questions and figures need them."""

from collections.abc import Iterator
from typing import NamedTuple

from nllfit.fits.abilities import HasTerms
from nllfit.fits.record import Record
from nllfit.formula.random_effects import RandomEffects
from nllfit.plumbing.arrays import Floats


class GroupEffects(NamedTuple):
    parameter: str
    term: RandomEffects
    effect: str
    estimates: Floats
    """For each level of the term's grouping."""
    errors: Floats


def _terms(record: Record) -> list[tuple[int, RandomEffects, slice]]:
    terms = record.fit.predictor.terms() if isinstance(record.fit.predictor, HasTerms) else ()
    return [(index, term, at) for index, term, at in terms if isinstance(term, RandomEffects)]


def group_effects(record: Record) -> Iterator[GroupEffects]:
    """The table of that name, cut into one piece for each random effect."""
    first = 0
    for linear_predictor, term, _ in _terms(record):
        columns, label = record.fit.tables["group_effects"].columns, record.family.labels[linear_predictor]
        for effect in term.effect_names:
            at = slice(first, first + len(term.grouping))
            yield GroupEffects(label, term, effect, columns["estimate"][at], columns["std_error"][at])
            first = at.stop


def places_of_groups(record: Record, but: set[str]) -> list[slice]:
    """Of the coefficients of random effects, but for the groupings that these columns pin down."""
    return [
        at
        for _, term, at in _terms(record)
        if not but >= {name for factor in term.grouping.factors for name in factor.variable.columns}
    ]
