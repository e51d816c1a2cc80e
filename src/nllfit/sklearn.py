"""nllfit as scikit-learn estimators, with distributions and scores that reach through pipelines and searches."""

import re
from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.pipeline import Pipeline
    from sklearn.utils.metadata_routing import MetadataRequest
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError('nllfit.sklearn needs scikit-learn. In a clone of nllfit: pip install ".[sklearn]"') from error

from nllfit.api import fit
from nllfit.errors import InputError
from nllfit.families import get_family
from nllfit.families.base import Family
from nllfit.families.distribution import Distribution
from nllfit.families.support import BINARY
from nllfit.fits.record import Method
from nllfit.fitting import any_method
from nllfit.formula.frames import Tally
from nllfit.formula.parser import parse_formula
from nllfit.report.cases import Cases, left_out
from nllfit.scores.likelihood import nll
from nllfit.scores.rules import is_plain
from nllfit.selection.auto import is_auto
from nllfit.tables.columns import Labels, as_level
from nllfit.tables.source import open_table
from nllfit.tables.table import Table

__all__ = ["Classifier", "Regressor", "crps_scorer", "nll_scorer", "predict_distribution", "predict_interval"]


class _Estimator(BaseEstimator):
    # Groups that are routed to a splitter reach the fit only on request, since most methods refuse them.
    __metadata_request__fit: ClassVar = {"groups": False}

    def __init__(
        self,
        family: str | Family = "normal",
        method: str | Method = "additive",
        formula: str | None = None,
        seed: int = 0,
        time: str | None = None,
    ) -> None:
        self.family, self.method, self.formula, self.seed, self.time = family, method, formula, seed, time

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        tags.input_tags.allow_nan = (method := _known_method(self.method)) is not None and method.takes_gaps
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, a method object's options are there too, as `method__learning_rate` and the like."""
        options = self.method.all_options() if deep and isinstance(self.method, Method) else {}
        return super().get_params(deep) | {f"method__{name}": value for name, value in options.items()}

    def set_params(self, **params: Any) -> Self:
        """An option of the method gives a new method object, whether the old one was an object or a name."""
        of_method = [name for name in params if name.startswith("method__")]
        options = {name.removeprefix("method__"): params.pop(name) for name in of_method}
        super().set_params(**params)
        if options:
            self.method = any_method(self.method).with_options(**options)
        return self

    def _fit(
        self, family: str | Family, X: Any, y: Any, weights: ArrayLike | None, groups: Any, X_val: Any, y_val: Any
    ) -> Self:
        table = self._inputs(X, reset=True)
        self._response = _unused_name("y", table)
        data, group, validation = self._labelled(table, y), None, None
        if groups is not None:
            if len(groups) != table.n_rows:
                raise InputError(f"X has {table.n_rows:,} rows, but groups has {len(groups):,}.")
            group = _unused_name("groups", data)
            data = data.with_columns({group: pd.Series(np.asarray(groups))})
        if (X_val is None) != (y_val is None):
            raise InputError("X_val and y_val go together. Give both or neither.")
        if X_val is not None:
            validation = self._labelled(self._inputs(X_val), y_val)
        self.model_ = fit(
            self._whole_formula(self._response),
            data,
            family,
            method=self.method,
            weights=weights,
            group=group,
            time=self.time,
            validation=validation,
            seed=self.seed,
        )
        # The fit has looked at every value already, so a second look is due only if it left rows out.
        if self.model_.n_rows < table.n_rows and not _has_names(X):
            self._inputs(X)
        return self

    def _whole_formula(self, response: str) -> str:
        right = (self.formula or ".").strip()
        if not right.startswith("|") and re.match(r"[^;\n~]+~", right):
            raise InputError(f"The response is the y that fit takes, so leave out the left side of {right!r}.")
        return f"{response} {right}" if right.startswith(("~", "|")) else f"{response} ~ {right}"

    def _inputs(self, X: Any, reset: bool = False) -> Table:
        """A data frame is read by its names. An array is the matrix `X`, or else the columns `x0`, `x1` and so on."""
        if _has_names(X) and (reset or hasattr(self, "feature_names_in_")):
            return open_table(validate_data(self, X, skip_check_array=True) if reset else X)
        matrix = validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=1 + reset
        )
        if not (reset or self.__sklearn_tags__().input_tags.allow_nan):
            assert_all_finite(matrix, input_name="X")
        names = getattr(self, "feature_names_in_", None)
        if names is None and (not self.formula or "X" in parse_formula(self._whole_formula("y")).columns):
            return open_table({"X": matrix})
        columns = (matrix.toarray() if sparse.issparse(matrix) else matrix).T
        names = [f"x{j}" for j in range(len(columns))] if names is None else names
        return open_table(dict(zip(names, columns, strict=True)))

    def _labelled(self, table: Table, y: Any) -> Table:
        if len(y) != table.n_rows:
            raise InputError(f"X has {table.n_rows:,} rows, but y has {len(y):,}.")
        return table.with_columns({self._response: y})

    def _distribution(self, X: Any, uncertainty: bool = False) -> Distribution:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._inputs(X), uncertainty)


class Regressor(RegressorMixin, _Estimator):
    """Any family and method as a regressor, whose `predict` is the mean. `model_` is the fitted nllfit model.

    Args:
        family: As in `nllfit.fit`.
        method: As in `nllfit.fit`.
        formula: With no left side, such as `"a + s(b) + offset(log(n)); sigma ~ a"`. By default, every column.
        seed: For whatever the method draws at random.
        time: As in `nllfit.fit`: a column of X, by which the latest rows are held out.
    """

    def __sklearn_tags__(self) -> Any:
        tags, family = super().__sklearn_tags__(), _known_family(self.family)
        tags.target_tags.positive_only = family is not None and family.support.lower == 0
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """The weights are frequencies. `groups`, and `X_val` with `y_val`, are `nllfit.fit`'s group and validation."""
        return self._fit(
            self.family, X, _target(y), sample_weight, groups, X_val, None if y_val is None else _target(y_val)
        )

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._distribution(X).mean()


class Classifier(ClassifierMixin, _Estimator):
    """The families categorical, bernoulli and ordinal as a classifier. It takes the arguments of `Regressor`.

    The family "auto" is categorical, or for an ordered pandas categorical, whichever of that and ordinal does better.
    """

    def __init__(
        self,
        family: str | Family = "categorical",
        method: str | Method = "additive",
        formula: str | None = None,
        seed: int = 0,
        time: str | None = None,
    ) -> None:
        super().__init__(family, method, formula, seed, time)

    def __sklearn_tags__(self) -> Any:
        tags, family = super().__sklearn_tags__(), _known_family(self.family)
        tags.classifier_tags.multi_class = family is None or family.support is not BINARY
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """As in `Regressor`. An ordinal family takes its order from a pandas categorical, or from numbers."""
        family, values = get_family("categorical" if is_auto(self.family) else self.family), _target(y)
        if not family.has_classes:
            raise InputError(f"The family {family} has no classes. Use Regressor, or the family categorical.")
        check_classification_targets(values)
        self.classes_ = np.unique(values)
        if family.support is BINARY and len(self.classes_) > 2:
            raise InputError(f"Only binary classification is supported by {family}. Use the family categorical.")
        if len(self.classes_) == 1:
            raise InputError(f"y has one class, {self.classes_[0]}. A classifier needs two or more.")
        if family.support is BINARY:  # As numbers, its classes would have to be 0 and 1.
            names = [str(as_level(value)) for value in self.classes_]
            y = pd.Series(pd.Categorical.from_codes(self.classes_.searchsorted(values), names))
        is_declared = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        y_val = None if y_val is None else _target(y_val)
        has_choice = is_auto(self.family) and is_declared and y.dtype.ordered and len(self.classes_) > 2  # type: ignore[union-attr]
        chosen = "auto" if has_choice else family
        return self._fit(chosen, X, pd.Series(y) if is_declared else values, sample_weight, groups, X_val, y_val)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """In the order of `classes_`. A class whose rows all had no weight has no chance."""
        chances = self._distribution(X).probabilities
        classes = Labels(np.arange(len(self.classes_)), [as_level(value) for value in self.classes_])
        return np.column_stack([chances, np.zeros(len(chances))])[:, classes.positions(self.model_.family.levels)]

    def predict(self, X: Any) -> NDArray[Any]:
        chances = self.predict_proba(X)
        if (gaps := np.isnan(chances).any(axis=1)).any():
            raise InputError(
                f"Row {gaps.argmax() + 1:,} of X has a missing value, so it has no class. Impute it first."
            )
        return self.classes_[chances.argmax(axis=1)]


def predict_distribution(estimator: Any, X: Any, uncertainty: bool = False) -> Distribution:
    """Each row's distribution, from one of these estimators, or from a pipeline or search that ends in one."""
    final, inputs = _unwrap(estimator, X)
    return final.model_.predict(inputs, uncertainty)


def predict_interval(estimator: Any, X: Any, level: float = 0.9) -> pd.DataFrame:
    """Central `lower` and `upper` bounds for y, with the uncertainty about the estimates included."""
    final, inputs = _unwrap(estimator, X)
    bounds = final.model_.interval(inputs, level)
    return bounds.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else bounds


class _Scorer:
    """Minus a mean loss, since scikit-learn takes higher for better. Under metadata routing it asks for the weights."""

    def __init__(self, name: str, losses: Callable[[Cases], NDArray[np.float64]]) -> None:
        self.__name__, self._losses = name, losses
        self._request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        cases = _cases(estimator, X, y, sample_weight)
        return -float(np.average(self._losses(cases), weights=cases.observed.weights))

    def __repr__(self) -> str:
        return self.__name__

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """A copy that takes the weights under another name, or with False, ignores them."""
        scorer = copy(self)
        scorer._request = sample_weight
        return scorer

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=self.__name__)
        request.score.add_request(param="sample_weight", alias=self._request)
        return request

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each this, where routing is off."""
        return True


def _nll(cases: Cases) -> NDArray[np.float64]:
    return nll(cases.distribution, cases.observed)


def _crps(cases: Cases) -> NDArray[np.float64]:
    if cases.family.has_classes or not is_plain(cases.observed):
        raise InputError("Classes, and censored or truncated rows, have no CRPS. Use nll_scorer.")
    return cases.distribution.crps(cases.observed.y / cases.observed.given.get("count", 1))


nll_scorer = _Scorer("nll_scorer", _nll)
"""For `scoring=`. It is minus the mean NLL, since scikit-learn takes higher for better."""
crps_scorer = _Scorer("crps_scorer", _crps)
"""For `scoring=`. It is minus the mean CRPS."""


def _cases(estimator: Any, X: Any, y: ArrayLike, weights: ArrayLike | None) -> Cases:
    final, inputs = _unwrap(estimator, X)
    cases = Cases.read(final.model_.record, final._labelled(inputs, _target(y)), weights)
    if sentence := left_out(Tally.of(cases.source)):  # Models that skip different rows could not be compared.
        raise InputError(f"{sentence} Impute or remove them first.")
    return cases


def _unwrap(estimator: Any, X: Any) -> tuple[_Estimator, Table]:
    check_is_fitted(estimator)
    if isinstance(estimator, _Estimator):
        return estimator, estimator._inputs(X)
    if isinstance(estimator, Pipeline):
        return _unwrap(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    if hasattr(estimator, "best_estimator_"):
        return _unwrap(estimator.best_estimator_, X)
    raise InputError(
        f"A {type(estimator).__name__} gives no distribution. "
        "Give a Regressor or Classifier, or a pipeline or a search with refit=True that ends in one."
    )


def _target(y: Any) -> NDArray[Any]:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    # scikit-learn's checks take a tenth as long as a small fit, so finite floats skip them.
    if not (values.ndim == 1 and values.dtype.kind == "f" and np.isfinite(values).all()):
        assert_all_finite(values := column_or_1d(y, warn=True), input_name="y")
    return values


def _unused_name(name: str, table: Table) -> str:
    while name in table.names:
        name += "_"
    return name


def _has_names(X: Any) -> bool:
    names = getattr(X, "column_names", getattr(X, "columns", None))
    return names is not None and len(names) > 0 and all(isinstance(name, str) for name in names)


def _known_family(family: Any) -> Family | None:
    """Tags are read before `fit`, which is where a wrong family is to be reported."""
    try:
        return get_family(family)
    except InputError:
        return None


def _known_method(method: Any) -> Method | None:
    try:
        return any_method(method)
    except InputError:
        return None
