"""The left side of a formula: the response, and how it was observed."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from nllfit.errors import InputError, unknown
from nllfit.formula.expressions import column_name, columns_of, parse, unparse
from nllfit.plumbing.schema import stored

_ONE_ARGUMENT = ("trials", "mean_of", "event")
_WITH_LIMITS = ("censored", "truncated")


@stored("formula.response", "parts")
@dataclass(frozen=True)
class Response:
    parts: dict[str, str] = field(default_factory=dict)
    """An expression for each role that the formula fills.

    The roles are `y` (or `between_lower` and `between_upper`), `trials`, `mean_of`, `event`, and the `_lower` and
    `_upper` of `censored` and `truncated`.
    """

    @property
    def name(self) -> str:
        if "y" in self.parts:
            return column_name(self.parts["y"]) or self.parts["y"]
        return f"between({self.parts['between_lower']}, {self.parts['between_upper']})"

    @property
    def is_transformed(self) -> bool:
        return "y" in self.parts and column_name(self.parts["y"]) is None

    @property
    def is_censored(self) -> bool:
        return any(role.startswith(("event", "censored", "between")) for role in self.parts)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for code in self.parts.values() for name in columns_of(code)))

    def leaked_by(self, inputs: set[str]) -> str | None:
        """A column that gives the outcome away, if these inputs include one. `I(after - before) ~ before` is sound."""
        for role in ("y", "between_lower", "between_upper", "event"):
            columns = columns_of(self.parts.get(role, "0"))
            if columns and inputs.issuperset(columns):
                return columns[0]
        return None


def parse_response(outcome: str, modifiers: str | None) -> Response:
    parts: dict[str, str] = {}
    match parse(outcome):
        case ast.Call(func=ast.Name(id="between"), args=[lower, upper], keywords=[]):
            parts = {"between_lower": unparse(lower), "between_upper": unparse(upper)}
        case ast.Call(func=ast.Name(id="between")):
            raise InputError("between takes two columns: between(lower, upper).")
        case ast.Call(func=ast.Name(id="cbind" | "Surv")) | ast.BinOp():
            raise InputError(
                f"Cannot use {outcome.strip()!r} as the response. Write arithmetic as I(a / b), "
                "successes as y | trials(n), and survival times as time | event(died)."
            )
        case node:
            parts = {"y": unparse(node)}
    for role, code in _modifiers(parse(modifiers)) if modifiers is not None else ():
        if role in parts:
            raise InputError(f"The response has {role.replace('_l', ' l').replace('_u', ' u')} twice.")
        parts[role] = code
    response = Response(parts)
    if not response.columns or not columns_of(parts.get("y", "y")):
        raise InputError(f"The response {outcome.strip()!r} names no column.")
    if "y" not in parts and any(role.startswith(("event", "censored")) for role in parts):
        raise InputError("between(lower, upper) already says how y is censored, so it takes no event or censored.")
    return response


def _modifiers(node: ast.expr) -> Iterator[tuple[str, str]]:
    match node:
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            yield from _modifiers(left)
            yield from _modifiers(right)
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _ONE_ARGUMENT:
            yield name, unparse(argument)
        case ast.Call(func=ast.Name(id=name), args=[], keywords=[_, *_] as limits) if name in _WITH_LIMITS:
            for limit in limits:
                if limit.arg not in ("lower", "upper"):
                    raise unknown(f"{name} limit", limit.arg, ("lower", "upper"))
                yield f"{name}_{limit.arg}", unparse(limit.value)
        case ast.Call(func=ast.Name(id=name)) if name in _ONE_ARGUMENT:
            raise InputError(f"{name} takes one column: y | {name}(column).")
        case ast.Call(func=ast.Name(id=name)) if name in _WITH_LIMITS:
            raise InputError(f"{name} takes its limits by name: y | {name}(lower=0, upper=cap).")
        case _:
            called = node.func if isinstance(node, ast.Call) else node
            raise unknown("response modifier", unparse(called), _ONE_ARGUMENT + _WITH_LIMITS)
