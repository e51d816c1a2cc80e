"""`blend`: pooling fitted models of one response."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nllfit.combining.blended import BlendPredictor, Part
from nllfit.combining.pool import best_shares
from nllfit.combining.unseen import read_unseen
from nllfit.errors import InputError
from nllfit.families.base import Family
from nllfit.fits.familiar import Familiar
from nllfit.fits.record import Estimates, Fit, Record
from nllfit.plumbing.arrays import Floats
from nllfit.scores.likelihood import nll

MOST_MODELS = 100
_NEGLIGIBLE = 1e-3
"""A model with a smaller share is left out, so that it costs nothing to predict."""


def blend(records: Mapping[str, Record], data: Any, weights: Any = None) -> Record:
    if not 2 <= len(records) <= MOST_MODELS:
        raise InputError(f"A blend takes from 2 to {MOST_MODELS} models, not {len(records):,}.")
    _require_one_response(records)
    every = list(records.values())
    family, frame, observed = read_unseen(_pooled(every, np.ones(len(every))), data, weights, "blend")
    trial = _predictor(every, np.ones(len(every)))
    each = trial.distributions(family, trial.locate(family, frame, True), observed.given)
    losses = np.array([nll(distribution, observed) for distribution in each])
    if not (is_shared := ~np.isnan(losses).any(axis=0)).any():
        raise InputError("No row can be predicted by every model. Each lacks an input that one of them needs.")
    losses, counts = losses[:, is_shared], observed.weights[is_shared]

    shares = best_shares(losses, counts)
    shares = np.where(shares < _NEGLIGIBLE, 0, shares) / shares[shares >= _NEGLIGIBLE].sum()
    with np.errstate(divide="ignore"):
        loglik = float(counts @ np.logaddexp.reduce(np.log(shares)[:, None] - losses))
    table = parts_table(list(records), shares, losses @ counts / counts.sum())
    note = (
        f"The weights were chosen on {len(counts):,} rows, where the NLL is {-loglik / counts.sum():.4f} a row. "
        "The log-likelihood and the edf above are the weighted means of the models' own."
    )
    record = _pooled(every, shares)
    return replace(record, fit=replace(record.fit, tables={"parts": table}, notes=[note]))


def parts_table(names: list[str], shares: Floats, losses: Floats) -> Estimates:
    return Estimates(["blend"] * len(names), names, {"weight": np.array(shares), "nll": np.array(losses)})


def _predictor(records: list[Record], shares: Floats) -> BlendPredictor:
    pairs = zip(records, shares, strict=True)
    return BlendPredictor([Part(r.fit.predictor, r.family, float(share)) for r, share in pairs if share])


def _pooled(records: list[Record], shares: Floats) -> Record:
    """It takes its formula and family from the heaviest model whose support holds all the others'."""
    used = [records[place] for place in np.argsort(-shares, kind="stable") if shares[place]]
    leading = next(r for r in used if all(r.family.support.covers(other.family.support) for other in used))
    loglik, edf = (float(shares @ [getattr(r.fit, name) for r in records]) for name in ("loglik", "edf"))
    predictor, sketch = _predictor(records, shares), leading.sketch
    known = [r.familiar for r in used if r.familiar]
    familiar = Familiar([each for f in known for each in f.inputs], [g for f in known for g in f.columns_with_gaps])
    return replace(
        leading,
        method="blend",
        warnings=list(dict.fromkeys(warning for r in used for warning in r.warnings)),
        fit=Fit(predictor, "converged", loglik, edf),
        familiar=familiar if len(known) == len(used) else None,
        sketch=sketch and replace(sketch, inputs=list(map(predictor.as_read, sketch.inputs))),
    )


def _kind(family: Family) -> str:
    if family.has_classes:
        order = "binary" if family.is_binary else "ordered" if family.ordered else "unordered"
        return f"the chances of the {order} classes {family.levels}"
    if family.support.discrete:
        return "the chances of counts"
    masses = " and ".join(f"{place:g}" for place in family.support.point_masses)
    return f"a density with a point mass at {masses}" if masses else "a density"


def _require_one_response(records: Mapping[str, Record]) -> None:
    (first, one), *others = records.items()
    for name, other in others:
        if other.response.parts != one.response.parts:
            raise InputError(
                f"Models are blended only if their formulas have one left side, but {first!r} has "
                f"{one.formula.partition('~')[0].strip()} and {name!r} has {other.formula.partition('~')[0].strip()}."
            )
        if _kind(other.family) != _kind(one.family):
            raise InputError(
                f"These cannot be blended: {first!r} gives {_kind(one.family)}, but {name!r} gives "
                f"{_kind(other.family)}."
            )
