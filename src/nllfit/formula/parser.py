"""From the text of a formula to its response and each parameter's terms."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from nllfit.errors import InputError, unknown
from nllfit.formula.bars import Bar, find_bars, split_outside_brackets
from nllfit.formula.expressions import (
    DISGUISE,
    QUOTED,
    column_name,
    columns_of,
    disguise_keywords,
    parse,
    quote,
    unparse,
)
from nllfit.formula.response import Response, parse_response

MOST_CHARACTERS = 200_000
MOST_TERMS = 20_000

# For each function that makes design columns: how many expressions it takes, and its other arguments in order.
_SIGNATURES: dict[str, tuple[Collection[int], tuple[str, ...]]] = {
    "offset": ((1,), ()),
    "C": ((1,), ("reference",)),
    "poly": ((1,), ("degree", "raw")),
    "center": ((1,), ()),
    "scale": ((1,), ()),
    "s": ((1,), ("k", "by", "period")),
    "te": ((2, 3), ("k", "by", "period")),
    "re": ((1,), ()),
}
STANDS_ALONE = ("offset", "s", "te", "re")


@dataclass(frozen=True)
class Atom:
    """One of the things that a term multiplies: a plain expression, or a call such as `C(k)` or `s(x, k=30)`."""

    name: str
    function: str | None
    inputs: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def columns(self) -> list[str]:
        codes = [*self.inputs, *([self.options["by"]] if "by" in self.options else [])]
        of_effects = self.options["effects"].columns if "effects" in self.options else []
        return [*of_effects, *(name for code in codes for name in columns_of(code))]


@dataclass(frozen=True)
class Side:
    """The right side of one parameter's formula."""

    intercept: bool = True
    terms: tuple[tuple[Atom, ...], ...] = ()
    offsets: tuple[str, ...] = ()
    swept: frozenset[str] = frozenset()
    """The columns that `.` brought in."""

    @property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for term in self.terms for atom in term))

    @property
    def columns(self) -> list[str]:
        return [*(name for atom in self.atoms for name in atom.columns), *_offset_columns([self])]


@dataclass(frozen=True)
class Formula:
    text: str
    response: Response
    rights: dict[str, str]
    """Each named parameter's right side, as text. The first formula is under the key ""."""

    @property
    def left(self) -> str:
        """The response and its modifiers, as they were written."""
        return split_outside_brackets(self.text, "~")[0].strip()

    @property
    def columns(self) -> list[str]:
        """The columns that the formula names. A `.` may bring in more."""
        sides = [_side(right, ()) for right in self.rights.values()]
        return list(dict.fromkeys([*self.response.columns, *(name for side in sides for name in side.columns)]))

    def sides(self, parameters: Sequence[str], available: Sequence[str], reserved: Collection[str]) -> dict[str, Side]:
        """The sides by parameter. `.` stands for the available columns that are not reserved or otherwise used."""
        for name in self.rights.keys() - {"", *parameters[1:]}:
            if name == parameters[0]:
                raise InputError(f"The first formula already describes {name}. Put its terms there.")
            raise InputError(f"{unknown('parameter', name, parameters)} Only the first formula names the response.")
        named = [_side(right, ()) for right in self.rights.values()]
        groups = [code for side in named for atom in side.atoms if atom.function == "re" for code in atom.inputs]
        taken = {*reserved, *self.response.columns, *_offset_columns(named), *map(column_name, groups)}
        others = tuple(name for name in available if name not in taken)
        sides = {
            name or parameters[0]: _side(right, others if _has_dot(right) else ())
            for name, right in self.rights.items()
        }
        if leaked := self.response.leaked_by({name for side in sides.values() for name in side.columns}):
            raise InputError(
                f"{leaked!r} is the response, so it cannot also be an input. Remove it from the right side."
            )
        return sides


def parse_formula(text: str) -> Formula:
    if not isinstance(text, str):
        raise InputError(f"The formula comes first, as text such as 'y ~ x', not as a {type(text).__name__}.")
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"The formula has {len(text):,} characters. The limit is {MOST_CHARACTERS:,}.")
    response, rights = None, {}
    for statement in _statements(text):
        left, *right = split_outside_brackets(statement, "~")
        if len(right) != 1 or not left.strip() or not right[0].strip():
            raise InputError(f"Cannot read {statement.strip()!r}. A formula looks like 'y ~ a + b; sigma ~ a'.")
        name = left.strip() if response else ""
        if response is None:
            outcome, *modifiers = split_outside_brackets(left, "|")
            response = parse_response(_powers(outcome), _powers("+".join(modifiers)) if modifiers else None)
        if name in rights:
            raise InputError(f"There are two formulas for {name}. Join their terms with +.")
        rights[name] = right[0]
    if response is None:
        raise InputError("The formula is empty. It looks like 'y ~ a + b; sigma ~ a'.")
    return Formula("; ".join(statement.strip() for statement in _statements(text)), response, rights)


def _statements(text: str) -> Iterator[str]:
    for group in split_outside_brackets(text, ";"):
        statements: list[str] = []
        for line in filter(str.strip, split_outside_brackets(group, "\n\r")):
            if (
                statements and len(split_outside_brackets(line, "~")) == 1
            ):  # A long formula carries on over a line break.
                statements[-1] += " " + line.strip()
            else:
                statements.append(line)
        yield from statements


def _powers(text: str) -> str:
    """Python gives `^` a lower precedence than +, so it is respelled before anything is parsed."""
    return re.sub(rf"{QUOTED}|\^|[\r\n]", lambda token: {"^": "**", "\r": " ", "\n": " "}.get(token[0], token[0]), text)


def _has_dot(right: str) -> bool:
    return bool(re.search(r"(?<![\w.])\.(?![\w.])", re.sub(QUOTED, "q", right)))


def _offset_columns(sides: list[Side]) -> list[str]:
    return [name for side in sides for code in side.offsets for name in columns_of(code)]


@lru_cache(maxsize=128)
def _side(right: str, others: tuple[str, ...]) -> Side:
    intercept, terms, offsets = False, [], []
    plain, random = _without_bars(right)
    for factors in sorted(_expand(plain, others), key=len):
        if factors == [("1", "literal")]:
            intercept = True
            continue
        atoms = tuple(random.get(text) or _atom(text, method) for text, method in factors)
        if len(atoms) > 1 and (alone := [atom for atom in atoms if atom.function in STANDS_ALONE]):
            raise InputError(f"{alone[0].name} cannot be part of an interaction. A smooth takes by=, as in s(x, by=g).")
        if atoms[0].function == "offset":
            offsets.append(atoms[0].inputs[0])
        else:
            terms.append(atoms)
    named = {name for atom in _side(right, ()).atoms for name in atom.columns} if others else set()
    return Side(intercept, tuple(terms), tuple(offsets), frozenset(others) - named)


def _without_bars(right: str) -> tuple[str, dict[str, Atom]]:
    """The text with a placeholder for each term of random effects, and what each stands for."""
    if re.search(r"\bre\([^()`]*[:/]", right):
        raise InputError("re takes one column. For nested groups, write (1 | a/b).")
    random: dict[str, Atom] = {}
    for bar in reversed(list(find_bars(right))):
        own = {f"re({len(random) + number})": atom for number, atom in enumerate(_random_atoms(bar))}
        right = f"{right[: bar.start]}({' + '.join(own)}){right[bar.stop :]}"
        random |= own
    return right, random


def _random_atoms(bar: Bar) -> Iterator[Atom]:
    """One for each grouping in `a/b`, and under `||` for each effect too."""
    effects, groups = _side(bar.effects, ()), _side(bar.groups, ())
    is_plain = all(atom.function not in STANDS_ALONE for atom in effects.atoms) and not effects.offsets
    if not is_plain or not groups.terms or groups.offsets or any(a.function not in (None, "C") for a in groups.atoms):
        raise InputError(f"Cannot read ({bar.effects} | {bar.groups}). It takes linear terms, and then columns.")
    parts = [effects]
    if not bar.is_correlated:
        parts = [Side()] * effects.intercept + [Side(False, (term,)) for term in effects.terms]
    for grouping in groups.terms:
        for part in parts:
            written = " + ".join([str(int(part.intercept)), *(":".join(a.name for a in term) for term in part.terms)])
            name = f"({written} | {':'.join(atom.name for atom in grouping)})"
            yield Atom(name, "re", tuple(atom.inputs[0] for atom in grouping), {"effects": part})


def _expand(right: str, others: tuple[str, ...]) -> list[list[tuple[str, str]]]:
    """Let formulaic multiply out the terms. It only parses: no factor is evaluated."""
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags=set())
    context = {"__formulaic_variables_available__": others, "__formulaic_variables_used_lhs__": ()}
    try:
        tree = parser.get_ast(disguise_keywords(_powers(right)), context=context)
        if _count_terms(tree, len(others)) > MOST_TERMS:
            raise InputError(f"{right.strip()[:60]!r} multiplies out to more than {MOST_TERMS:,} terms.")
        terms = parser.get_terms_from_ast(tree, context=context).root
        return [[(f.expr.replace(DISGUISE, ""), f.eval_method.value) for f in term.factors] for term in terms]
    except InputError:
        raise
    except RecursionError:
        raise InputError(
            "The formula has too many terms in a row. Use `.`, or pass the columns as one matrix."
        ) from None
    except Exception as error:  # Besides its own errors, formulaic lets through whatever broken text sets off.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read {right.strip()[:200]!r}: {cause}.") from None


def _count_terms(node: Any, columns: int) -> float:
    """A bound on the work of multiplying out a syntax tree, found before that work is done."""
    total, pending = 0.0, [node]
    while pending:
        node = pending.pop()
        if not hasattr(node, "operator"):
            total += 1
        elif (symbol := node.operator.symbol) in "+-":
            pending += node.args
        elif symbol == ".":
            total += columns
        elif symbol == "**":
            base, power = node.args
            if not hasattr(base, "operator"):
                raise InputError(f"In a formula {base}^{power} is just {base}. For the power, write I({base}^{power}).")
            total += max(_count_terms(base, columns), 2) ** min(float(str(power)), 20)
        else:
            first, second = (_count_terms(argument, columns) for argument in node.args)
            total += first * second + (first + second) * (symbol != ":")
    return total


def _atom(text: str, method: str) -> Atom:
    if method == "lookup":
        if "`" in text:
            raise InputError(f"The column {text!r} has a backtick in its name. Rename it.")
        return Atom(text, None, (quote(text),))
    if method == "literal":
        raise InputError(f"{text} is not a term. Write arithmetic inside I(), as in I(2 * x).")
    node = parse(text)
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _SIGNATURES):
        columns_of(text)
        return Atom(text, None, (text,))
    function, (counts, option_names) = node.func.id, _SIGNATURES[node.func.id]
    inputs, extra = node.args[: max(counts)], node.args[max(counts) :]
    if function == "s" and extra:
        raise InputError(f"{text} has more than one input. A surface is written te(a, b), and a size s(a, k=30).")
    if len(inputs) not in counts or len(extra) > len(option_names):
        raise InputError(f"{text} needs {' or '.join(map(str, counts))} column(s), then options by name.")
    given = dict(zip(option_names, extra, strict=False)) | {str(option.arg): option.value for option in node.keywords}
    options: dict[str, Any] = {}
    for name, value in given.items():
        if name not in option_names:
            raise InputError(f"{text} has no option {name!r}. It takes {', '.join(option_names) or 'none'}.")
        match name, value:
            case "by", ast.Call(func=ast.Name(id="C"), args=[group], keywords=[]):
                options |= {"by": unparse(group), "by_factor": True}
            case _:
                options[name] = unparse(value) if name == "by" else _literal(value, text)
    atom = Atom(text, function, tuple(map(unparse, inputs)), options)
    if not atom.columns and function != "offset":
        raise InputError(f"{text} names no column.")
    return atom


def _literal(node: ast.expr, text: str) -> Any:
    if isinstance(node, ast.Name):
        return {"TRUE": True, "FALSE": False}.get(node.id, node.id)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise InputError(f"The options of {text} must be plain numbers or text.") from None
