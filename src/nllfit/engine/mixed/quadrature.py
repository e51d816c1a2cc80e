"""Adaptive Gauss-Hermite quadrature over each group's effects, for models with a single grouping.

The nodes are centred on each group's mode and scaled by the curvature there (Liu and Pierce, Biometrika 1994). With
the posterior weights that they give, the gradient is the mean of the score given the effects, and the Hessian is the
mean Hessian less the score's variance (Louis, JRSS B 1982).
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from nllfit.blocks import Blocks
from nllfit.engine.determinant import positive_weights
from nllfit.engine.layout import Layout
from nllfit.engine.mixed.effects import Effects
from nllfit.engine.mixed.shards import GroupRows, Shard
from nllfit.engine.rows import Sums
from nllfit.families.likelihood import Easing, Term, derivatives, pairs
from nllfit.optimize.hessian import Hessian, invert_blocks
from nllfit.plumbing.arrays import Floats, Ints
from nllfit.plumbing.parallel import map_threads

NODE_COUNTS = (3, 5, 7, 9, 13, 17, 25, 41, 65, 101)
"""Along each effect, from which the fewest that are enough is chosen."""
MOST_NODES = 400
MOST_EFFECTS = 3
"""With more, even a coarse grid has too many nodes."""
_ERROR, _ERROR_GROWTH, _ERROR_PER_GROUP = 1e-3, 1e-8, 1e-4
"""What the log-likelihood may be out by: the first on few groups, growing with their square up to the last for each."""
_MOST_NOISE = 0.1
_JUDGED_SHARDS = 3
_NEAR_MODE = 1e-6
"""A group's decrement. The integral hardly depends on where its nodes are centred."""
_LONGEST_STEP = 3.0
"""Of an effect, in its linear predictor's units."""


class _Totals(NamedTuple):
    nll: float
    barrier: float
    gradient: Floats
    hessian: Floats | float


@dataclass(frozen=True, eq=False)
class Quadrature:
    shards: list[Shard]
    layout: Layout
    """Of the outer coefficients."""
    effects: Effects
    units: Floats
    nodes: int = NODE_COUNTS[0]

    def refined(self, x: Floats, easing: Easing, modes: Floats) -> tuple["Quadrature", float]:
        """The coarsest rule, from this one on, that the next one confirms, and about how large its error is."""
        count, width = modes.shape
        allowed = min(_ERROR + _ERROR_GROWTH * count**2, max(_ERROR, _ERROR_PER_GROUP * count))
        some = self.shards[:: -(-len(self.shards) // _JUDGED_SHARDS)]
        share = sum(shard.groups.stop - shard.groups.start for shard in some) / count
        # A single effect starts on the second rule, since two coarse ones can agree by chance.
        counts = [n for n in NODE_COUNTS[width == 1 :] if n >= self.nodes and n**width <= MOST_NODES]
        values = (replace(self, shards=some, nodes=n).sums(x, easing, False, modes).nll / share for n in counts)
        error = allowed
        for nodes, (value, finer_value) in zip(counts, pairwise(values), strict=False):
            if (error := abs(finer_value - value)) < allowed:
                return replace(self, nodes=nodes), allowed
        return replace(self, nodes=counts[-1]), float(np.fmin(error, _MOST_NOISE))

    def sums(self, x: Floats, easing: Easing, with_hessian: bool, modes: Floats) -> Sums:
        """At the outer coefficients followed by φ. `modes` are rough ones, (groups, effects)."""
        phi = x[len(x) - self.effects.count :]
        widths = [term.width for term in self.effects.terms]
        firsts = np.cumsum([0, *widths])
        cells = [np.add(term.triangle, first) for term, first in zip(self.effects.terms, firsts, strict=False)]
        integral = _Integral(
            self.layout,
            x,
            easing,
            linalg.block_diag(*self.effects.factors(phi)),
            np.repeat([term.predictor for term in self.effects.terms], widths),
            np.hstack(cells),
            self.units,
            self.nodes,
        )
        found = map_threads(lambda shard: integral.over(shard.rows, modes[shard.groups], with_hessian), self.shards)
        by_kind = zip(*(totals for totals, _ in found), strict=True)
        nll, barrier, gradient, hessian = (np.sum(parts, axis=0) for parts in by_kind)
        slopes = np.ones(len(x))
        slopes[len(x) - len(phi) :] = np.concatenate([term.slopes(own) for term, own in self.effects.each(phi)])
        gradient = gradient * slopes
        if with_hessian:
            bending = np.r_[np.zeros(len(x) - len(phi)), gradient[len(x) - len(phi) :] * np.tanh(phi)]
            hessian = hessian * slopes * slopes[:, None] + np.diag(bending)
        is_finite = np.isfinite(nll + gradient.sum() + np.sum(hessian))
        modes = np.concatenate([own for _, own in found])
        return Sums(
            nll if is_finite else np.inf, gradient, Hessian.of(hessian) if with_hessian else None, barrier, modes
        )


class _Evaluated(NamedTuple):
    """Some rows at every node. Arrays end in (rows, nodes)."""

    rows: GroupRows
    nll: Floats
    gradient: Floats
    hessian: Floats
    barrier: float


@dataclass(frozen=True, eq=False)
class _Integral:
    """It may be sent to where the blocks are, so it holds none."""

    layout: Layout
    x: Floats
    easing: Easing
    factor: Floats
    """Λ, for all of a group's effects."""
    predictors: Ints
    """Which linear predictor each effect is in."""
    cells: Ints
    """(2, φ): the row and column of each free entry of Λ."""
    units: Floats
    nodes: int

    def over(self, blocks: Blocks[GroupRows], start: Floats, with_hessian: bool) -> tuple[_Totals, Floats]:
        width = start.shape[1]
        located = blocks.map(lambda rows: (rows, rows.block.linear_predictors(self.layout, self.x)))
        modes, inverses, log_determinants = self._modes(located, start)
        grid, log_weights = _grid(self.nodes, width)
        # (groups, nodes, effects). A group with no legal value has NaN, which marks the whole as illegal.
        nodes = modes[:, None, :] + grid @ np.linalg.cholesky(
            np.where(np.isfinite(inverses), inverses, np.eye(width))
        ).swapaxes(1, 2)
        evaluated = located.map(partial(self._at_nodes, nodes))
        nll, barrier = evaluated.total(lambda each: (each.rows.sum_by_group(each.nll), each.barrier))
        log_terms = log_weights - np.nan_to_num(nll, nan=np.inf) - (nodes**2).sum(axis=2) / 2
        log_totals = special.logsumexp(log_terms, axis=1)
        shares = np.exp(log_terms - log_totals[:, None])
        value = (log_determinants / 2 - log_totals).sum()
        if not with_hessian:
            return _Totals(value, barrier, evaluated.total(partial(self._gradient, nodes, shares)), 0.0), modes
        scores, mean_hessian = evaluated.total(partial(self._scores_and_hessian, nodes, shares))
        mean_scores = np.einsum("pgn,gn->pg", scores, shares)
        centred = ((scores - mean_scores[:, :, None]) * np.sqrt(shares)).reshape(len(scores), -1)
        return _Totals(value, barrier, mean_scores.sum(axis=1), mean_hessian - centred @ centred.T), modes

    def _modes(self, located: Blocks[tuple[GroupRows, Floats]], start: Floats) -> tuple[Floats, Floats, Floats]:
        """Newton's method in all the groups at once. Gives the modes, inverse Hessians and log determinants."""
        modes, shares, free = start, np.ones(len(start)), np.ones(start.shape, bool)
        values, gradients, hessians = self._group_sums(located, modes)
        if (is_illegal := ~np.isfinite(values)).any():
            modes = modes * ~is_illegal[:, None]
            values, gradients, hessians = self._group_sums(located, modes)
        for _ in range(60):
            inverses, log_determinants = invert_blocks(hessians, free)
            steps = -np.einsum("gst,gt->gs", inverses, gradients)
            if not (-(steps * gradients).sum(axis=1) * shares > _NEAR_MODE).any():
                break
            norms = np.abs(steps @ self.factor.T / self.units[self.predictors]).max(axis=1)
            trial = modes + steps * (shares / np.maximum(norms / _LONGEST_STEP, 1))[:, None]
            found = self._group_sums(located, trial)
            gains = found[0] <= values
            shares, modes = (
                np.where(gains, np.minimum(2 * shares, 1), shares / 4),
                np.where(gains[:, None], trial, modes),
            )
            for kept, new in zip((values, gradients, hessians), found, strict=True):
                kept[gains] = new[gains]
        return modes, inverses, log_determinants

    def _group_sums(self, located: Blocks[tuple[GroupRows, Floats]], u: Floats) -> tuple[Floats, Floats, Floats]:
        """Each group's NLL and prior, with their gradient and information in its spherical effects."""
        natural, width = u @ self.factor.T, u.shape[1]
        place = {pair: number for number, pair in enumerate(pairs(len(self.units)))}
        lines = [place[min(a, b), max(a, b)] for a, b in product(self.predictors.tolist(), repeat=2)]

        def in_block(item: tuple[GroupRows, Floats]) -> Floats:
            rows, eta = item[0], item[1].copy()
            for effect, predictor in enumerate(self.predictors):
                eta[predictor] += rows.columns[effect] * natural[rows.codes, effect]
            found = derivatives(rows.block.family, eta, rows.block.terms, self.easing)
            products = (rows.columns[:, None] * rows.columns).reshape(width**2, -1)
            weights = positive_weights(rows.block.family, found)[lines] * products
            return rows.sum_by_group(np.vstack([found.nll, found.gradient[self.predictors] * rows.columns, weights]).T)

        sums = located.total(in_block)
        values = np.where(np.isfinite(sums).all(axis=1), sums[:, 0] + (u**2).sum(axis=1) / 2, np.inf)
        hessians = self.factor.T @ sums[:, 1 + width :].reshape(-1, width, width) @ self.factor + np.eye(width)
        return values, sums[:, 1 : 1 + width] @ self.factor + u, hessians

    def _at_nodes(self, nodes: Floats, item: tuple[GroupRows, Floats]) -> _Evaluated:
        (rows, fixed), natural, count = item, nodes @ self.factor.T, nodes.shape[1]
        eta = np.repeat(fixed[:, :, None], count, axis=2)
        for effect, predictor in enumerate(self.predictors):
            eta[predictor] += rows.columns[effect][:, None] * natural[:, :, effect].take(rows.codes, axis=0)
        terms = [_repeated(term, count) for term in rows.block.terms]
        found = derivatives(rows.block.family, eta.reshape(len(eta), -1), terms, self.easing)
        nll, gradient, hessian = (part.reshape(*part.shape[:-1], -1, count) for part in found[:3])
        if not np.isfinite(hessian.sum() + gradient.sum()):  # A far node may be illegal. It then has no weight.
            is_legal = np.isfinite(gradient).all(axis=0) & np.isfinite(hessian).all(axis=0)
            nll, gradient, hessian = (
                np.where(is_legal, nll, np.inf),
                *(np.where(is_legal, p, 0) for p in (gradient, hessian)),
            )
        # Far nodes may press on a barrier that the likely ones do not feel, so its share is judged at the centre.
        barrier = (
            found.barrier
            and derivatives(rows.block.family, eta[:, :, count // 2], rows.block.terms, self.easing).barrier
        )
        return _Evaluated(rows, nll, gradient, hessian, barrier)

    def _gradient(self, nodes: Floats, shares: Floats, each: _Evaluated) -> Floats:
        rows, weighted = each.rows, each.gradient * shares.take(each.rows.codes, axis=0)
        gradient = self.layout.transposed_times(rows.block.matrices, weighted.sum(axis=2))
        of_effects = [
            rows.sum_by_group(weighted[a] * z[:, None]) for a, z in zip(self.predictors, rows.columns, strict=True)
        ]
        gradient[len(gradient) - self.cells.shape[1] :] = [
            np.vdot(of_effects[s], nodes[:, :, t]) for s, t in self.cells.T
        ]
        return gradient

    def _scores_and_hessian(self, nodes: Floats, shares: Floats, each: _Evaluated) -> tuple[Floats, Floats]:
        """Each group's score at each node, (coefficients, groups, nodes), and the Hessian's mean over the nodes.

        An entry (s, t) of Λ acts as a coefficient on the column of effect s times the node's u for effect t.
        """
        rows, size, first = each.rows, len(self.x), len(self.x) - self.cells.shape[1]
        # Each item is some coefficients' places, linear predictor and columns, and the u that multiplies them.
        parts: list[tuple[Ints, int, Floats, Floats | None]] = [
            (np.arange(at.start, at.stop), a, rows.block.matrices[index].dense(np.arange(at.stop - at.start)), None)
            for a, (index, at) in enumerate(zip(self.layout.designs, self.layout.places, strict=True))
        ]
        parts += [
            (np.array([first + j]), self.predictors[s], rows.columns[s][:, None], nodes[:, :, t])
            for j, (s, t) in enumerate(self.cells.T)
        ]
        scores, hessian = np.empty((size, *shares.shape)), np.zeros((size, size))
        for places, a, columns, u in parts:
            for place, column in zip(places, columns.T, strict=True):
                scores[place] = rows.sum_by_group(each.gradient[a], column) * (1 if u is None else u)
        lines = dict(zip(pairs(len(self.units)), each.hessian, strict=True))
        for i, (places, a, columns, u) in enumerate(parts):
            for others, b, other_columns, other_u in parts[: i + 1]:
                factors = shares * (1 if u is None else u) * (1 if other_u is None else other_u)
                weights = np.einsum("rn,rn->r", lines[min(a, b), max(a, b)], factors.take(rows.codes, axis=0))
                hessian[np.ix_(places, others)] = (columns * weights[:, None]).T @ other_columns
        return scores, np.tril(hessian) + np.tril(hessian, -1).T


def _repeated(term: Term, count: int) -> Term:
    """For rows that each come so many times running."""
    rows = term.rows if isinstance(term.rows, slice) else np.add.outer(term.rows * count, np.arange(count)).ravel()
    return Term(term.kind, rows, term.data.repeat(count, axis=1))


@cache
def _grid(count: int, width: int) -> tuple[Floats, Floats]:
    """Nodes, (count ** width, width), and the logs of weights that integrate f(z) / √2π over each axis."""
    line, weights = special.roots_hermitenorm(count)
    log_weights = np.log(weights / weights.sum()) + line**2 / 2
    return np.array([*product(line, repeat=width)]), np.sum([*product(log_weights, repeat=width)], axis=1)
