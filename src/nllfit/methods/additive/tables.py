"""The tables that users read of an additive fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nllfit.engine.inference import Inference
from nllfit.families.base import Family
from nllfit.fits.record import Estimates
from nllfit.formula.design import Term
from nllfit.formula.random_effects import RandomEffects
from nllfit.formula.terms import Product
from nllfit.methods.additive.predictor import AdditivePredictor
from nllfit.plumbing.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Tables:
    family: Family
    predictor: AdditivePredictor
    inference: Inference
    aliased: Bools

    def terms(self) -> Iterator[tuple[int, Term, slice]]:
        """Without an intercept that the family has handed to its next parameter."""
        return (item for item in self.predictor.terms() if self.family.has_intercept or item[2].start)

    def names(self, chosen: Bools, kind: type = object) -> dict[str, list[str]]:
        """The terms of one kind that own the chosen coefficients, by parameter."""
        names: dict[str, list[str]] = {}
        for predictor, term, at in self.terms() if chosen.any() else ():
            if chosen[at].any() and isinstance(term, kind):
                labels = [label for label, is_chosen in zip(term.labels, chosen[at], strict=True) if is_chosen]
                names.setdefault(self.family.labels[predictor], []).extend(dict.fromkeys(labels))
        return names

    def coefficients(self) -> tuple[Estimates, Floats]:
        """With each row's degrees of freedom."""
        linear = [(predictor, term, at) for predictor, term, at in self.terms() if isinstance(term, Product)]
        chosen, inference = (
            np.array([j for _, _, at in linear for j in range(at.start, at.stop)], np.intp),
            self.inference,
        )
        columns, degrees = inference.table(chosen)
        return Estimates(
            [self.family.labels[predictor] for predictor, term, _ in linear for _ in range(term.width)],
            [label for _, term, _ in linear for label in term.labels],
            {name: np.where(self.aliased[chosen], np.nan, column) for name, column in columns.items()},
        ), degrees

    def group_effects(self) -> Estimates:
        """Each level's effects, at their most probable values."""
        parameters, names, estimates, errors = [], [], [np.zeros(0)], [np.zeros(0)]
        for predictor, term, at in self.terms():
            if not isinstance(term, RandomEffects):
                continue
            places = np.arange(at.start, at.stop).reshape(len(term.basis), -1)
            estimates.append((term.basis @ self.inference.estimates[places]).ravel())
            errors.append(
                np.sqrt(np.einsum("es,stg,et->eg", term.basis, self._within_levels(places), term.basis)).ravel()
            )
            parameters += [self.family.labels[predictor]] * term.width
            levels, is_single = term.grouping.level_names, term.effect_names == ["Intercept"]
            for effect in term.effect_names:
                names += [f"{term.name}[{level}]" + ("" if is_single else f":{effect}") for level in levels]
        return Estimates(
            parameters, names, {"estimate": np.concatenate(estimates), "std_error": np.concatenate(errors)}
        )

    def _within_levels(self, places: Ints) -> Floats:
        """The covariance among each level's coefficients, (effects, effects, levels)."""
        return np.array([[self.inference.covariance.entries(one, other) for other in places] for one in places])

    def smooths(self, learned_priors: list[tuple[int, Ints, float]]) -> Estimates:
        """For each penalised term: its degrees of freedom, their limit, and its standard deviation if it has one.

        `learned_priors` are those on linear coefficients, each as its linear predictor, its places and its sd.
        """
        edf, rows = self.inference.edf, []
        for predictor, term, at in self.terms():
            sd = np.nan
            if isinstance(term, RandomEffects) and len(term.basis) == 1:
                sd = abs((term.basis @ self.predictor.group_roots[predictor][term.name]).item())
            if not isinstance(term, Product):
                rows.append((predictor, term.name, edf[at], sd))
        rows += [(predictor, "prior_sd", edf[places], sd) for predictor, places, sd in learned_priors]
        columns = {
            "edf": np.array([shares.sum() for _, _, shares, _ in rows]),
            "columns": np.array([float(len(shares)) for _, _, shares, _ in rows]),
            "sd": np.array([sd for *_, sd in rows]),
        }
        return Estimates([self.family.labels[row[0]] for row in rows], [row[1] for row in rows], columns)
