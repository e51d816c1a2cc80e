"""The arithmetic inside a formula. It is parsed and interpreted here, and never passed to `eval`."""

import ast
import copy
import keyword
import re
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np
from scipy import special

from nllfit.errors import InputError, unknown
from nllfit.tables.columns import Labels, Numbers
from nllfit.tables.table import Table

MOST_NESTING = 100

FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    "I": (lambda x: x, 1),
    **{name: (getattr(np, name), 1) for name in ("abs", "sqrt", "exp", "expm1", "log", "log2", "log10", "log1p")},
    **{name: (getattr(np, name), 1) for name in ("sin", "cos", "tan", "tanh", "arcsinh", "sign", "floor", "ceil")},
    "round": (np.round, 1),
    "logit": (special.logit, 1),
    "min": (lambda *values: reduce(np.minimum, values), None),
    "max": (lambda *values: reduce(np.maximum, values), None),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
"""Each with its number of arguments, or None for two or more. All work row by row."""

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_SYNTAX_WORDS = {"and", "or", "not", "True", "False", "None"}
DISGUISE = "__is_a_column"
QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_TOKEN = re.compile(rf"{QUOTED}|(?<![\w.])[^\W\d][\w.]*")


def quote(name: str) -> str:
    """A column's name as it is written in an expression."""
    return name if name.isidentifier() and name.isascii() and not keyword.iskeyword(name) else f"`{name}`"


def disguise_keywords(text: str) -> str:
    """Add `DISGUISE` to columns such as `yield` and `class`, which Python's parser would take for its own words."""

    def disguised(token: re.Match[str]) -> str:
        name = token[0].strip("`")
        return name + DISGUISE if keyword.iskeyword(name) and name not in _SYNTAX_WORDS else token[0]

    return _TOKEN.sub(disguised, text)


@lru_cache(maxsize=4096)
def parse(code: str) -> ast.expr:
    """The syntax tree of an expression. A name's `id` is the column's name, whatever characters that has."""
    names: dict[str, str] = {}

    def stand_in(token: re.Match[str]) -> str:
        if token[0][0] in "'\"" or token[0] in _SYNTAX_WORDS:
            return token[0]
        names[alias := f"_{len(names)}"] = token[0].strip("`")
        return f" {alias} "

    try:
        tree = ast.parse(_TOKEN.sub(stand_in, code).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read {code!r} in the formula. Put backticks round a name with spaces or signs."
        ) from None
    level = [tree]
    for _ in range(MOST_NESTING):
        for node in level:
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
            if isinstance(node, ast.Call):
                for option in node.keywords:
                    option.arg = names.get(option.arg or "", "")
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):  # type: ignore[misc]
            return tree
    raise InputError(f"The formula nests more than {MOST_NESTING} operations, in {code[:60]!r}.")


def unparse(node: ast.expr) -> str:
    """The code that `parse` reads back as this node."""

    class Quoting(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.Name:
            return ast.Name(quote(name.id))

    return ast.unparse(Quoting().visit(copy.deepcopy(node)))


def column_name(code: str) -> str | None:
    """The column, if the expression is nothing more."""
    node = parse(code)
    return node.id if isinstance(node, ast.Name) else None


@lru_cache(maxsize=4096)
def columns_of(code: str) -> tuple[str, ...]:
    """The columns that an expression reads. Anything that `evaluate` would not understand is refused here."""

    def walk(node: ast.expr) -> list[str]:
        match node:
            case ast.Name(id=name):
                return [name]
            case ast.Constant(value=int() | float()):
                return []
            case ast.Compare(left=ast.Name(id=name), ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(str())]):
                return [name]
            case ast.Compare(left=left, ops=operators, comparators=rest) if all(
                type(o) in _OPERATORS for o in operators
            ):
                parts = [left, *rest]
                if any(isinstance(part, ast.BinOp) and isinstance(part.op, ast.BitAnd | ast.BitOr) for part in parts):
                    raise InputError(f"In {code!r}, put brackets round each comparison: (a > 1) & (b < 2).")
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                parts = [left, right]
            case ast.UnaryOp(operand=operand):
                parts = [operand]
            case ast.BoolOp(values=parts):
                pass
            case ast.Call(func=ast.Name(id=name), args=parts, keywords=options):
                if name.removeprefix("np.") not in FUNCTIONS:
                    raise unknown("function", name, FUNCTIONS)
                count = FUNCTIONS[name.removeprefix("np.")][1]
                if options or (len(parts) != count if count else len(parts) < 2):
                    raise InputError(f"In {code!r}, {name} takes {count or 'two or more'} plain argument(s).")
            case _:
                raise InputError(
                    f"{unparse(node)!r} cannot be used in a formula, which takes columns, numbers, arithmetic, "
                    f"comparisons and these functions: {', '.join(FUNCTIONS)}."
                )
        return [name for part in parts for name in walk(part)]

    return tuple(dict.fromkeys(walk(parse(code))))


def evaluate(code: str, table: Table) -> Numbers:
    """An expression's value in each row."""
    columns_of(code)
    if name := column_name(code):
        return table.numbers(name)
    with np.errstate(all="ignore"):
        result = _value(code, table, parse(code))
    return result if np.ndim(result) else np.full(table.n_rows, result)


def _value(code: str, table: Table, node: ast.expr) -> Any:
    value = partial(_value, code, table)
    match node:
        case ast.Name(id=name):
            column = table.numbers(name)
            if column.ndim != 1:
                raise InputError(f"{name!r} is a matrix, so it cannot be used in {code!r}. Transform it beforehand.")
            return column
        case ast.Constant(value=int() | float() as number):
            return np.float64(min(number, 10**308))
        case ast.Compare(left=ast.Name(id=name), ops=[operator], comparators=[ast.Constant(str() as level)]):
            labels = table.labels(name)
            result = _OPERATORS[type(operator)](_matches(labels, level), True)
        case ast.Compare(left=left, ops=operators, comparators=rest):
            sides = [value(side) for side in (left, *rest)]
            tests = [_OPERATORS[type(o)](a, b) for o, a, b in zip(operators, sides, sides[1:], strict=False)]
            # A comparison would hide the NaN of log(-1).
            return np.where(reduce(np.logical_or, map(np.isnan, sides)), np.nan, reduce(np.logical_and, tests))
        case ast.BinOp(left=left, op=operator, right=right):
            result = _OPERATORS[type(operator)](value(left), value(right))
        case ast.UnaryOp(op=operator, operand=operand):
            result = _OPERATORS[type(operator)](value(operand))
        case ast.BoolOp(op=operator, values=parts):
            result = reduce(_OPERATORS[type(operator)], map(value, parts))
        case ast.Call(func=ast.Name(id=name), args=parts):
            result = FUNCTIONS[name.removeprefix("np.")][0](*map(value, parts))
    return np.asarray(result, dtype=float)


def _matches(labels: Labels, level: str) -> Numbers:
    return np.append(labels.positions([level]) == 0, False)[labels.codes]
