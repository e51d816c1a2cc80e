"""Wald tests of whole terms: type II for linear ones, and Wood's for smooths."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import special

from nllfit.fits.abilities import HasTerms
from nllfit.fits.applying import formula_sides
from nllfit.fits.record import Record
from nllfit.formula.design import Part, Term
from nllfit.formula.parser import Side
from nllfit.formula.random_effects import RandomEffects
from nllfit.formula.terms import Factor, Polynomial, Product
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.questions.averages import index_of
from nllfit.questions.intervals import coefficient_places, multiple

MOST_TESTED = 3_000
"""Coefficients in one test, which costs their cube. A larger term gets none."""
_SINGULAR = 1e-10
"""An eigenvalue of a correlation matrix that is as good as 0."""
_COLUMNS = ["statistic", "df", "residual_df", "p_value"]


@dataclass
class WholeTerm:
    """A term as the formula spells it, in all the linear predictors of one parameter."""

    atoms: frozenset[str]
    """Of a linear term. A smooth has none."""
    pieces: list[tuple[int, Term, slice]] = field(default_factory=list)

    @property
    def places(self) -> Ints:
        return np.concatenate([np.arange(at.start, at.stop) for _, _, at in self.pieces])


def term_tests(record: Record, smooths_only: bool = False) -> pd.DataFrame:
    predictor = record.fit.predictor
    if not isinstance(predictor, HasTerms):
        raise AttributeError("Only an additive model has terms to test. For any other, see importance and contrast.")
    known, keys, lines = _Coefficients.of(record, predictor), [], []
    given_smoothness = known.without(predictor.smoothness_errors)
    for owner, parameter in enumerate(record.family.parameters):
        terms = whole_terms(record, predictor, owner)
        for name, term in terms.items():
            if isinstance(term.pieces[0][1], RandomEffects) or (smooths_only and term.atoms):
                continue
            if term.atoms:
                relatives = [other.places for other in terms.values() if other.atoms > term.atoms]
                statistics, df = known.type_two(term.places, relatives)
                degrees = known.degrees_among(term.places)
            else:
                statistics, df = given_smoothness.of_smooth(term)
                degrees = known.residual_degrees(owner)
            keys.append((parameter.name, name))
            is_f = record.family.is_gaussian and owner == 0
            with np.errstate(all="ignore"):
                statistic = statistics.mean() / np.float64(df if is_f else 1)
                lines.append((statistic, df, degrees, _p_value(statistics, df, degrees).mean()))
    return pd.DataFrame(lines, index_of(keys, ["parameter", "term"]), _COLUMNS, dtype=float)


def whole_terms(record: Record, predictor: HasTerms, owner: int) -> dict[str, WholeTerm]:
    """Of one parameter, without its intercept."""
    side = formula_sides(record).get(record.family.parameters[owner].name, Side())
    written = {frozenset(atom.name for atom in term): ":".join(atom.name for atom in term) for term in side.terms}
    heights = {atom.options["by"] for atom in side.atoms if "by" in atom.options}
    terms: dict[str, WholeTerm] = {}
    for piece in predictor.terms():
        if predictor.parameters[piece[0]] != owner or piece[1] == Product():
            continue
        name, atoms = _spelling(piece[1], written, heights)
        terms.setdefault(name, WholeTerm(atoms)).pieces.append(piece)
    return terms


def _spelling(term: Term, written: dict[frozenset[str], str], heights: set[str]) -> tuple[str, frozenset[str]]:
    if not isinstance(term, Product):
        by = getattr(term, "by", None)
        return term.name.removesuffix(f"[{by.levels[term.level]}]" if isinstance(by, Factor) else ""), frozenset()  # type: ignore[union-attr]
    own = frozenset(names := [part_name(part) for part in term.parts])
    # An interaction without its margins is coded as several products. The heights of curves by a factor are not.
    if own not in written and not (len(own) == 1 and term.parts[0].variable.code in heights):
        own = next((atoms for atoms in written if atoms > own), own)
    return written.get(own, ":".join(names)), own


def part_name(part: Part) -> str:
    if not isinstance(part, Polynomial):
        return part.name
    return part.labels[0].rpartition("[")[0] if part.labels[0].endswith("]") else part.labels[0]


def _p_value(statistics: Floats, df: float, degrees: float) -> Floats:
    if degrees > 1e8:
        return special.chdtrc(df, statistics) if df else statistics * np.nan
    return special.fdtrc(df, degrees, statistics / df)


@dataclass(frozen=True)
class _Coefficients:
    """Each coefficient over its standard error, as the coefficient table tests it."""

    record: Record
    predictor: HasTerms
    errors: Floats
    """0 where a coefficient is aliased."""
    z: Floats
    degrees: Floats
    """NaN for those that the table leaves out."""
    owners: Ints
    left_out: Floats | None = None
    """The root of a part of the covariance that is not to count."""

    @staticmethod
    def of(record: Record, predictor: HasTerms) -> "_Coefficients":
        errors, owners = np.sqrt(predictor.coefficient_covariance.diagonal), np.zeros(len(predictor.centre), np.intp)
        for linear_predictor, _, at in predictor.terms():
            owners[at] = predictor.parameters[linear_predictor]
        listed, degrees = coefficient_places(record, predictor), np.full(len(errors), np.nan)
        table, stored = record.fit.tables["coefficients"].columns, record.fit.basis.degrees
        with np.errstate(all="ignore"):
            z = np.where(owners == 0, predictor.estimates, predictor.centre) / errors
            if stored is None:  # A file in format 1 does not hold them.
                residual = max(record.total_weight - record.fit.edf + 1, 1) if record.family.is_gaussian else np.inf
                degrees[listed] = np.where(owners[listed] == 0, residual, np.inf)
            else:
                degrees[listed] = stored
                as_listed = (
                    multiple(0.95, stored) * (table["upper"] + table["lower"]) / (table["upper"] - table["lower"])
                )
                z[listed] = np.where(np.isfinite(as_listed), as_listed, predictor.centre[listed] / errors[listed])
        errors[listed[np.isnan(table["estimate"])]] = 0
        return _Coefficients(record, predictor, errors, z, degrees, owners)

    def without(self, root: Floats | None) -> "_Coefficients":
        if root is None:
            return self
        errors = np.sqrt(np.maximum(self.errors**2 - (root**2).sum(axis=1), _SINGULAR * self.errors**2))
        with np.errstate(invalid="ignore"):
            return replace(self, errors=errors, z=self.z * self.errors / errors, left_out=root)

    def estimable(self, places: Ints) -> Ints:
        return places[self.errors[places] > 0]

    def degrees_among(self, places: Ints) -> float:
        """The harmonic mean, which is close to Fai and Cornelius's (1996) way of pooling them."""
        with np.errstate(all="ignore"):
            own = self.degrees[self.estimable(places)]
            return _as_shown(len(own) / np.sum(1 / own))

    def residual_degrees(self, owner: int) -> float:
        own = self.degrees[(self.owners == owner) & (self.errors > 0)]
        return _as_shown(np.nanmax(own)) if not np.isnan(own).all() else np.inf

    def _correlation_axes(self, places: Ints) -> tuple[Floats, Floats]:
        covariance = self.predictor.coefficient_covariance.among(places)
        if self.left_out is not None:
            covariance = covariance - self.left_out[places] @ self.left_out[places].T
        return np.linalg.eigh(covariance / self.errors[places] / self.errors[places, None])

    def _wald(self, places: Ints) -> float:
        """NaN where the covariance is singular, as it is when there are fewer clusters than coefficients."""
        if len(places) > MOST_TESTED:
            return np.nan
        sizes, axes = self._correlation_axes(places)
        return float(((self.z[places] @ axes) ** 2 / sizes).sum()) if (sizes > _SINGULAR).all() else np.nan

    def type_two(self, places: Ints, relatives: list[Ints]) -> tuple[Floats, float]:
        """What a term adds to the statistic of the terms that contain it (Fox, Applied Regression Analysis, 8.2.5)."""
        own, others = self.estimable(places), self.estimable(np.concatenate([places[:0], *relatives]))
        statistic = self._wald(np.r_[own, others]) - self._wald(others) if len(own) else np.nan
        return np.maximum([statistic], 0), len(own)

    def of_smooth(self, term: WholeTerm) -> tuple[Floats, float]:
        """Wood's statistic (Biometrika 2013, section 2.2), for each sign of its last direction, and its rank.

        The coefficients are turned into independent directions, from the least shrunk to the most. Those past the rank
        Σ (2F - F²), over the shares F that the penalty leaves, are mostly prior, and would only dilute the test.
        Its null distribution is for the covariance at the fitted smoothness.
        """
        places = self.estimable(term.places)
        if not 0 < len(places) <= MOST_TESTED:
            return np.full(1, np.nan), np.nan
        precisions, edfs = zip(*self._precisions(term), strict=True)
        sizes, axes = self._correlation_axes(places)
        sizes, axes = sizes[sizes > _SINGULAR], axes[:, sizes > _SINGULAR]
        root = axes * np.sqrt(sizes)
        shrinkages, turn = np.linalg.eigh(root.T * np.concatenate(precisions) @ root)
        z, shrinkages = turn.T @ (self.z[places] @ axes / np.sqrt(sizes)), shrinkages.clip(0, 1)
        rank = float(np.clip(sum(edfs) + shrinkages @ (1 - shrinkages), 1, len(z)))
        whole, fraction = int(rank), rank % 1
        statistic = z[:whole] @ z[:whole]
        if not fraction:
            return np.array([statistic]), rank
        cross = np.sqrt(2 * fraction * (1 - fraction)) * z[whole - 1] * z[whole]
        return statistic + fraction * z[whole] ** 2 + np.array([cross, -cross]), rank

    def _precisions(self, term: WholeTerm) -> Iterator[tuple[Floats, float]]:
        """For each curve, its penalty in units of the standard errors, and its effective degrees of freedom."""
        table = self.record.fit.tables["smooths"]
        edfs = dict(zip(zip(table.parameters, table.terms, strict=True), table.columns["edf"], strict=True))
        variances = self.predictor.smooth_variances
        for linear_predictor, smooth, at in term.pieces:
            assert not isinstance(smooth, Product)
            penalties, errors = np.array(smooth.penalties), self.errors[at]
            own = variances[linear_predictor].get(smooth.name, ()) if variances else ()
            strengths = 1 / np.maximum(own, 1e-100) if len(own) == len(penalties) else np.ones(len(penalties))
            shares = (strengths @ penalties * errors**2)[errors > 0]
            edf = edfs[self.record.family.labels[linear_predictor], smooth.name]
            # The shrinkages add up to what the penalty takes from the degrees of freedom.
            yield shares * (len(shares) - edf) / (shares.sum() or 1), edf


def _as_shown(degrees: float) -> float:
    return np.inf if degrees > 1e8 else float(degrees)
