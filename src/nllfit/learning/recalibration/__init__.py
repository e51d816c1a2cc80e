"""Correcting the whole shape of predicted distributions, from rows that the fit did not see. `fitting` learns how."""

from typing import TypeAlias

from nllfit.families.distribution import Distribution
from nllfit.learning.recalibration.derived import Derived
from nllfit.learning.recalibration.score_map import ScoreMap
from nllfit.learning.recalibration.temperature import Temperature

Recalibration: TypeAlias = ScoreMap | Temperature


def recalibrated(source: Distribution, recalibration: Recalibration | None) -> Distribution:
    return source if recalibration is None else Derived(source, recalibration.applied_to(source))
