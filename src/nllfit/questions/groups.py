"""The table of group effects, cut into one piece for each random effect."""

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


def group_effects(record: Record) -> Iterator[GroupEffects]:
    predictor, first = record.fit.predictor, 0
    for linear_predictor, term, _ in predictor.terms() if isinstance(predictor, HasTerms) else ():
        for effect in term.effect_names if isinstance(term, RandomEffects) else ():
            assert isinstance(term, RandomEffects)
            columns, at = record.fit.tables["group_effects"].columns, slice(first, first := first + len(term.grouping))
            label = record.family.labels[linear_predictor]
            yield GroupEffects(label, term, effect, columns["estimate"][at], columns["std_error"][at])
