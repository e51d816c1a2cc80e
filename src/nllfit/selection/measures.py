"""What a candidate's likelihood measures. Only those that measure the same thing can be ranked."""

from typing import NamedTuple

from nllfit.errors import InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.families.observed import Observed
from nllfit.fits.outcome import Outcome
from nllfit.formula.frame import read_frame
from nllfit.formula.frames import Frames
from nllfit.formula.parser import Formula
from nllfit.selection.candidates import Trial


class Measure(NamedTuple):
    outcome: tuple[tuple[str, str], ...]
    """The response and its censoring. Trials, counts and truncation change the model, but not what was seen."""
    kind: str

    def __str__(self) -> str:
        parts = dict(self.outcome)
        subject = parts.pop("y", "an interval")
        return f"{self.kind} of {subject}" + f" ({', '.join(f'{k}: {v}' for k, v in parts.items())})" * bool(parts)


def observe(formula: Formula, family: str | Family, trial: Trial) -> tuple[Family, Observed]:
    """The response in every row. It raises an InputError if the family cannot describe it, or lacks a parameter."""
    chosen = get_family(family)
    formula.sides([parameter.name for parameter in chosen.parameters], trial.table.names, ())
    outcome = Outcome.of(formula.response, chosen, trial.table)
    frame = read_frame(trial.table, outcome.roles.values(), trial.frequencies)
    outcome = outcome.with_classes(Frames.of(frame)) if outcome.has_labels else outcome
    return outcome.family, outcome.observe(frame)


def measure(formula: Formula, family: str | Family, trial: Trial) -> Measure:
    chosen, observed = observe(formula, family, trial)
    support = chosen.support
    has_mass = support.has_mass_at(observed.y[observed.exact_rows]).any()
    kind = "probability" if support.discrete else "point mass and density" if has_mass else "density"
    parts = formula.response.parts.items()
    return Measure(tuple(sorted(p for p in parts if p[0].startswith(("y", "between", "event", "censored")))), kind)


def require_one_measure(measures: dict[str, Measure]) -> None:
    for name, found in measures.items():
        first, expected = next(iter(measures.items()))
        if found == expected:
            continue
        remedy = (
            "Give every candidate the same response. To try log(y) against y, use the family lognormal."
            if found.outcome != expected.outcome
            else "Compare families for counts and families for measurements separately."
        )
        raise InputError(
            f"These cannot be ranked: {first!r} gives the {expected}, but {name!r} gives the {found}. {remedy}"
        )
