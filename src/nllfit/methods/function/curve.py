"""The user's function, checked and compiled: from values and columns to each row's raw values, with derivatives."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.extend.core import Var, jaxpr_as_fun
from scipy import sparse

from nllfit.errors import InputError, listed, nearest
from nllfit.families.base import Family, Parameter
from nllfit.families.likelihood import jit, padded
from nllfit.families.maths import Array
from nllfit.families.wrappers.custom import explaining_jax
from nllfit.methods.function.inputs import Columns, Inputs
from nllfit.methods.function.unknowns import Linked, Unknowns

Jacobian = list[Array]
"""For each raw value, its derivatives in the values: (values, rows), or (values, 1) if it is the same in all rows."""

AT_LIMIT = 700.0
"""The raw value of a chance or a rate that is exactly at its limit."""
_SWEPT = 16
_FEW_VALUES = 16
"""Up to this many, the Jacobian serves for everything, which saves compiling anything else."""


class Curve(Protocol):
    """Raw values, (k, rows), for up to `block_rows` rows at a time."""

    block_rows: int
    has_few_values: bool

    def raw(self, values: Array, inputs: Inputs) -> Array: ...

    def jacobian(self, values: Array, inputs: Inputs) -> tuple[Array, Jacobian]: ...

    def pull_back(self, values: Array, inputs: Inputs, lines: Array) -> Array:
        """From derivatives in each row's raw values, (k, rows), to those in the values."""

    def sweep(self, values: Array, j: int, grid: Array, inputs: Inputs) -> Array:
        """The raw values, (grid, k, rows), as one value runs over a grid."""


def transposed_times(jacobian: Jacobian, lines: Array) -> Array:
    parts = zip(jacobian, lines, strict=True)
    return sum(part @ line if part.shape[1] == len(line) else part[:, 0] * line.sum() for part, line in parts)


class _Kernels(NamedTuple):
    raw: Any
    jacobian: Any
    pull_back: Any
    many: Any
    checked: Any


@dataclass(frozen=True)
class _Program:
    """A traced function. It goes by its text, since the same Python function may read a global that has changed."""

    text: bytes
    origin: object
    """The text hides rules for derivatives and the work of callbacks, so it is trusted only for the same code."""
    raw: Callable[..., list[Array]] = field(compare=False)


@lru_cache(maxsize=32)
def _compile(program: _Program) -> _Kernels:
    def jacobian(values: Array, columns: Columns) -> tuple[list[Array], Jacobian]:
        def along(unit: Array) -> Any:
            return jax.jvp(lambda values: program.raw(values, columns), (values,), (unit,))

        return jax.vmap(along, out_axes=(None, 0))(np.eye(len(values)))

    def weighted_sum(values: Array, columns: Columns, lines: Array) -> Array:
        return sum((raw * line).sum() for raw, line in zip(program.raw(values, columns), lines, strict=True))

    many, checked = jax.vmap(program.raw, (0, None)), checkify.checkify(program.raw, errors=checkify.index_checks)
    return _Kernels(jit(program.raw), jit(jacobian), jit(jax.grad(weighted_sum)), jit(many), jit(checked))


class OwnCurve:
    """The function is traced once, for blocks of a fixed size, so that new data never recompile."""

    def __init__(self, function: Any, family: Family, unknowns: Unknowns, example: Columns, block_rows: int) -> None:
        self.function, self.family, self.unknowns, self.block_rows = function, family, unknowns, block_rows
        self.has_few_values = len(unknowns.free) <= _FEW_VALUES
        self._example = {name: column[:1] * 0 for name, column in example.items()}
        self._is_linked: list[bool] = []
        values, columns = np.ones(len(unknowns.free)), self._padded(self._example)
        with jax.enable_x64(True):
            self._traced = jaxpr_as_fun(jax.make_jaxpr(self._call)(*self._flat(unknowns.split(values), columns)))
            text = jax.jit(self._raw).lower(values, columns).as_text()
        # A lambda in a loop is a new function each time, but has the same code.
        origin = id(function) if "callback" in text else getattr(function, "__code__", id(function))
        self._kernels = _compile(_Program(hashlib.sha256(text.encode()).digest(), origin, self._raw))

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnCurve, (self.function, self.family, self.unknowns, self._example, self.block_rows)

    def _flat(self, named: Mapping[str, Array], columns: Columns) -> list[Array]:
        return [*(named[name] for name in self.unknowns.shapes), *(columns[name] for name in self._example)]

    def _call(self, *flat: Array) -> list[Array]:
        """What the function returns for each parameter, with rows along the first axis."""
        values = _Named(zip(self.unknowns.shapes, flat, strict=False))
        columns = _Named(zip(self._example, flat[len(values) :], strict=True))
        values.remedy, columns.remedy = "is not in start", "is not on the right side of the formula"
        with explaining_jax("The function"):
            try:
                returned = self.function(values, columns)
            except (TypeError, ValueError) as error:
                if not re.search(rf"shape.*\({self.block_rows},", str(error), re.DOTALL):
                    raise
                raise InputError(
                    f"The function's shapes do not match: {error} Its columns come in blocks of {self.block_rows} "
                    "rows, so it must take all its data from them. To set each row against a vector, use x[:, None]."
                ) from error
            names = [parameter.name for parameter in self.family.parameters]
            wanted = "{" + ", ".join(f"{name!r}: ..." for name in names) + "}"
            if not isinstance(returned, Mapping):
                raise InputError(f"For the family {self.family}, the function must return a dict: {wanted}.")
            for name in returned.keys() - names:
                raise InputError(f"The function returns {name!r}, which {self.family} lacks. {nearest(name, names)}")
            if missing := [name for name in names if name not in returned]:
                raise InputError(f"The function does not return {listed(missing)}. {self.family} needs {wanted}.")
            self._is_linked = [isinstance(returned[name], Linked) for name in names]
            return [self._checked(p, returned[p.name]) for p in self.family.parameters]

    def _checked(self, parameter: Parameter, output: Any) -> Array:
        width = len(parameter.labels if isinstance(output, Linked) else parameter.value_labels)
        try:
            output = jnp.asarray(output.raw if isinstance(output, Linked) else output, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"The function must return numbers for {parameter.name}, not {output!r}.") from None
        each = (width,) if parameter.columns else ()
        if output.shape not in (each, (1, *each), (self.block_rows, *each)):
            shape = str(output.shape).replace(str(self.block_rows), "rows")
            expected = f"(rows, {width}) or ({width},)" if each else "(rows,), or be one number"
            raise InputError(f"The function gives {parameter.name} the shape {shape}. It must have shape {expected}.")
        return output.reshape(-1, *each)

    def _raw(self, values: Array, columns: Columns) -> list[Array]:
        outputs = self._traced(*self._flat(self.unknowns.split(values), columns))
        lines = []
        for parameter, output, is_linked in zip(self.family.parameters, outputs, self._is_linked, strict=True):
            raw = output if is_linked else _to_raw(parameter, output)
            lines += list(raw.T) if parameter.columns else [raw]
        return lines

    def _padded(self, columns: Columns) -> Columns:
        dense = {name: column.toarray() if sparse.issparse(column) else column for name, column in columns.items()}
        return {name: padded(column, self.block_rows, axis=0) for name, column in dense.items()}

    def _run(self, kernel: Any, values: Array, inputs: Inputs, *others: Array) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, kernel(values, self._padded(inputs.columns), *others))

    def _stacked(self, lines: list[Array], inputs: Inputs) -> Array:
        raw = np.empty((len(lines), len(inputs)))
        for row, line in zip(raw, lines, strict=True):
            row[:] = line[: len(row)]
        return raw

    def raw(self, values: Array, inputs: Inputs) -> Array:
        if self.has_few_values:
            return self._stacked(self._run(self._kernels.jacobian, values, inputs)[0], inputs)
        return self._stacked(self._run(self._kernels.raw, values, inputs), inputs)

    def jacobian(self, values: Array, inputs: Inputs) -> tuple[Array, Jacobian]:
        lines, parts = self._run(self._kernels.jacobian, values, inputs)
        raw = self._stacked(lines, inputs)
        jacobian = [part[:, : raw.shape[1]] for part in parts]
        if all(np.isfinite(part.sum()) for part in jacobian) or not np.isfinite(raw).all():
            return raw, jacobian
        # At a dose of 0, (dose / half) ** power has derivatives of 0 × infinity, although it is perfectly smooth.
        differences = np.zeros((len(raw), len(values), raw.shape[1]))
        for j in np.flatnonzero(self.unknowns.free):
            step = 1e-5 * (abs(values[j]) or 1e-3) * (np.arange(len(values)) == j)
            differences[:, j] = (self.raw(values + step, inputs) - self.raw(values - step, inputs)) / (2 * step[j])
        return raw, [np.where(np.isfinite(a), a, b) for a, b in zip(jacobian, differences, strict=True)]

    def pull_back(self, values: Array, inputs: Inputs, lines: Array) -> Array:
        if not self.has_few_values:
            filled = np.pad(lines, ((0, 0), (0, self.block_rows - lines.shape[1])))
            if np.isfinite(pulled := self._run(self._kernels.pull_back, values, inputs, filled)).all():
                return pulled
        return transposed_times(self.jacobian(values, inputs)[1], lines)

    def sweep(self, values: Array, j: int, grid: Array, inputs: Inputs) -> Array:
        points = np.where(np.arange(len(values)) == j, grid[:, None], values)
        raws = np.empty((len(grid), len(self.family.labels), len(inputs)))
        for first in range(0, len(grid), _SWEPT):
            lines = self._run(self._kernels.many, padded(points[first : first + _SWEPT], _SWEPT, axis=0), inputs)
            for a, line in enumerate(lines):
                raws[first : first + _SWEPT, a] = line[: len(grid) - first, : len(inputs)]
        return raws

    def indexes_past_an_end(self, values: Array, columns: Columns) -> bool:
        """JAX answers an index that is too large with the last entry, and says nothing."""
        with jax.enable_x64(True):
            return self._kernels.checked(values, self._padded(self._example | columns))[0].get() is not None

    @cached_property
    def is_linear(self) -> bool:
        """Whether all its results are surely linear in the free values, and the first so on its link scale."""
        if not self._is_linked[0] and self.family.parameters[0].link.name != "identity":
            return False
        named = self.unknowns.split(np.ones(len(self.unknowns.free)))
        moving = {name: named[name] for name, free in self.unknowns.split(self.unknowns.free).items() if free.any()}

        def derivative(at: Columns, along: Columns, columns: Columns) -> Any:
            return jax.jvp(lambda at: self._traced(*self._flat(named | at, columns)), (at,), (along,))[1]

        with jax.enable_x64(True):
            program = jax.make_jaxpr(derivative)(moving, moving, self._padded(self._example)).jaxpr
        # It is linear if nothing flows from the point to the derivative.
        reached = set(program.invars[: len(moving)])
        for equation in program.eqns:
            if any(isinstance(var, Var) and var in reached for var in equation.invars):
                reached.update(equation.outvars)
        return not any(isinstance(var, Var) and var in reached for var in program.outvars)


class _Named(dict[str, Array]):
    remedy = ""

    def __missing__(self, name: object) -> Array:
        hint = nearest(name, self) if self else ""
        raise InputError(f"The function asks for {name!r}, which {self.remedy}. {hint}".strip())


def _to_raw(parameter: Parameter, value: Array) -> Array:
    """NaN where the value is illegal. A rate of exactly 0, as at a dose of 0, is legal but has no finite log."""
    link, domain = parameter.link, parameter.domain
    if link.name == "softmax":
        return jnp.where(jnp.abs(value.sum(axis=1, keepdims=True) - 1) < 1e-6, link.forward(value), jnp.nan)
    if not domain.closed or not link.unitless:
        return link.forward(value) if link.name != "abs" else jnp.where(value < 0, jnp.nan, value)
    side = 1.0 * (value == domain.upper) - (value == domain.lower)
    return jnp.where(side == 0, link.forward(jnp.where(side == 0, value, 0.5)), side * AT_LIMIT)
