"""A fit's estimates as the tables that its summary shows, in the order in which they are read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from nllfit.families.base import Parameter
from nllfit.families.links import IDENTITY, LOG, LOGIT
from nllfit.fits.abilities import HasTerms
from nllfit.fits.record import Estimates, Record
from nllfit.questions.averages import index_of
from nllfit.questions.groups import group_effects
from nllfit.questions.term_tests import term_tests

_ENDS = ["estimate", "lower", "upper"]


class Section(NamedTuple):
    title: str
    table: pd.DataFrame


def as_frame(table: Estimates) -> pd.DataFrame:
    parts = {"parameter": table.parameters, "group": table.groups, "term": table.terms}
    index = {name: part for name, part in parts.items() if part is not None}
    return pd.DataFrame(table.columns, index_of(list(zip(*index.values(), strict=True)), list(index)))


def sections(record: Record) -> Iterator[Section]:
    tables = {name: as_frame(table) for name, table in record.fit.tables.items() if name != "group_effects"}
    found = _of_terms(record, tables) if isinstance(record.fit.predictor, HasTerms) else {}
    found |= {name.replace("_", " ").capitalize(): table for name, table in tables.items()}
    return (Section(title, table) for title, table in found.items() if len(table))


def _of_terms(record: Record, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """It takes the tables that it lays out from among those given."""
    family, coefficients, own_scale = record.family, tables.pop("coefficients"), constants(record)
    others = coefficients.index.isin(own_scale.index.difference(family.labels[:1]), level="parameter")
    coefficients.loc[others, "p_value"] = np.nan  # Nobody asks whether a spread is 1, or a power is 1.5.
    coefficients["ratio"] = ratios(record)["estimate"].reindex(coefficients.index)
    found, is_mixed = {"Coefficients": coefficients}, "variance_components" in tables
    if is_mixed:
        components = tables.pop("variance_components")
        if family.is_gaussian:
            coefficients.insert(2, "df", record.fit.basis.degrees)
        if family.is_gaussian and (spread := family.labels[1]) in own_scale.index:
            index = index_of([*components.index, (spread, "Residual", "sd")], list(components.index.names))
            components = pd.DataFrame(np.vstack([components, own_scale.loc[[spread]]]), index, _ENDS)
            coefficients, own_scale = coefficients.drop((spread, "Intercept")), own_scale.drop(spread)
        found = {"Fixed effects": coefficients, "Random effects": components}
    if "smooths" in tables:
        found["Penalised terms"] = _smooths(record, tables.pop("smooths"), is_mixed)
    return found | {"Constants, on their own scale": own_scale}


def _smooths(record: Record, table: pd.DataFrame, is_mixed: bool) -> pd.DataFrame:
    """With each whole smooth's test. Random effects have a table of their own."""
    family, groups = record.family, {each.term.name for each in group_effects(record)} if is_mixed else set()
    rows = {key: row for key, row in table.to_dict("index").items() if key[1] not in groups}
    for key, p_value in term_tests(record, smooths_only=True)["p_value"].items():
        rows.setdefault(key, {})["p_value"] = p_value
    places = {name: owner for owner, p in enumerate(family.parameters) for name in (p.name, *p.labels)}
    keys = sorted(rows, key=lambda key: places[key[0]])
    return pd.DataFrame([rows[key] for key in keys], index_of(keys, ["parameter", "term"]))


def constants(record: Record) -> pd.DataFrame:
    """Each parameter that is one number for all the rows, where its link hides that number."""
    rows, predictor = {}, record.fit.predictor
    if isinstance(predictor, HasTerms):
        coefficients = as_frame(record.fit.tables["coefficients"])
        for parameter, design in zip(record.family.parameters, predictor.designs, strict=True):
            is_constant = design.labels == ["Intercept"] and not design.offsets and not parameter.columns
            if (
                is_constant
                and parameter.link.name != IDENTITY.name
                and (parameter.name, "Intercept") in coefficients.index
            ):
                with np.errstate(all="ignore"):
                    estimate, *ends = parameter.link.inverse(
                        coefficients.loc[(parameter.name, "Intercept"), _ENDS].to_numpy(float)
                    )
                rows[parameter.name] = [estimate, *sorted(ends)]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="parameter"), _ENDS)


def ratio_name(parameter: Parameter) -> str | None:
    """What the exponential of one of its coefficients multiplies, if anything."""
    if parameter.link.name == LOG.name:
        return parameter.name
    return f"the odds of {parameter.name}" if parameter.link.name in (LOGIT.name, "softmax") else None


def ratios(record: Record) -> pd.DataFrame:
    """The exponentials of the coefficients under a log or logit link, other than intercepts."""
    family, table = record.family, as_frame(record.fit.tables["coefficients"])
    labels = [label for parameter in family.parameters if ratio_name(parameter) for label in parameter.labels]
    table = table[table.index.isin(labels, level=0) & ~table.index.isin(["Intercept"], level=1)]
    with np.errstate(over="ignore"):
        return np.exp(table[_ENDS]).assign(p_value=table["p_value"])
