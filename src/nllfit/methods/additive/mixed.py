"""Between an additive model's terms of random effects and the engine's."""

from collections.abc import Iterator

import numpy as np

from nllfit.engine.layout import Layout
from nllfit.engine.mixed.components import Component
from nllfit.engine.mixed.effects import Effects, EffectTerm
from nllfit.engine.mixed.solver import LARGEST_SD, MixedSolution
from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.fits.record import Estimates
from nllfit.formula.design import Design
from nllfit.formula.random_effects import RandomEffects
from nllfit.plumbing.arrays import Floats

_PERFECT = 0.9999
"""A correlation that is as good as ±1."""


def find_effects(designs: list[Design], layout: Layout) -> tuple[Effects, list[RandomEffects]]:
    """The engine's terms, and the formula's term for each."""
    terms, written = [], []
    for predictor, (index, at) in enumerate(zip(layout.designs, layout.places, strict=True)):
        seen: set[tuple[frozenset[str], str]] = set()
        for term, columns in designs[index].layout:
            if not isinstance(term, RandomEffects):
                continue
            own = {(frozenset(str(f.variable) for f in term.grouping.factors), name) for name in term.effect_names}
            if repeated := seen & own:
                raise InputError(f"{term.name} repeats the random {min(repeated)[1]} of an earlier term. Remove one.")
            seen |= own
            places = np.arange(at.start + columns.start, at.start + columns.stop).reshape(len(term.basis), -1).T
            terms.append(EffectTerm(predictor, term.grouping.name, places))
            written.append(term)
    return Effects(terms, layout.size), written


def group_roots(
    written: list[RandomEffects], components: list[Component], k: int, corrected: bool
) -> list[dict[str, Floats]]:
    """For each linear predictor, the root of each term's covariance.

    Corrected, it is the REML one times 1 + 2 / ν, which is about the mean of a variance known on ν degrees of freedom.
    """
    roots: list[dict[str, Floats]] = [{} for _ in range(k)]
    for term, component in zip(written, components, strict=True):
        inflation = 1 + 2 / max(component.levels - 1, 2)
        root = component.corrected_factor * np.sqrt(inflation) if corrected else component.factor
        roots[component.term.predictor][term.name] = root
    return roots


def variance_components(family: Family, written: list[RandomEffects], components: list[Component]) -> Estimates:
    parameters, groups, names, columns = [], [], [], []
    for term, component in zip(written, components, strict=True):
        effects = term.effect_names
        pairs = zip(*np.triu_indices(len(effects), 1), strict=True)
        own = [*(f"sd({name})" for name in effects), *(f"cor({effects[i]}, {effects[j]})" for i, j in pairs)]
        names += own
        parameters += [family.labels[component.term.predictor]] * len(own)
        groups += [term.grouping.name] * len(own)
        columns.append(component.summary(term.basis))
    return Estimates(
        parameters, names, dict(zip(("estimate", "lower", "upper"), np.hstack(columns), strict=True)), groups
    )


def remarks(family: Family, mixed: MixedSolution, written: list[RandomEffects], table: Estimates) -> Iterator[str]:
    """How the fit was made, and what any variance on its edge means."""
    sizes = ", ".join(dict.fromkeys(f"{term.grouping.name} {len(term.grouping):,}" for term in written))
    if mixed.marginal.is_rough:
        how = "Estimates are at the joint mode with the effects, and variances by REML with Laplace's approximation."
    elif mixed.marginal.is_restricted:
        how = "Estimates are by REML, and tests use Satterthwaite's degrees of freedom."
    elif quadrature := mixed.marginal.quadrature:
        how = f"Estimates are by maximum likelihood, with adaptive quadrature on {quadrature.nodes} nodes."
    else:
        how = "Estimates are by maximum likelihood, with Laplace's approximation."
    yield f"Groups: {sizes}. {how}"
    assert table.groups is not None
    for label, group, name, value in zip(
        table.parameters, table.groups, table.terms, table.columns["estimate"], strict=True
    ):
        where = f"In {label}, {name} between the levels of {group} is"
        is_unitless = family.parameters[family.owners[family.labels.index(label)]].link.unitless
        if name.startswith("sd") and value == 0:
            yield f"{where} 0: they differ no more than chance would make them. Its interval says how large it may be."
        elif name.startswith("cor") and abs(value) > _PERFECT:
            yield f"{where} {value:+.0f}: the data show one source of variation, not two. Writing || drops it."
        elif name == "sd(Intercept)" and is_unitless and value > 0.8 * LARGEST_SD:
            yield f"{where} held near its limit of {LARGEST_SD:g}: within each level the outcomes hardly ever differ."
