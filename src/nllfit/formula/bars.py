"""Random effects as lme4 writes them, such as `(1 + x | a/b)`, taken apart into plain terms."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nllfit.errors import InputError
from nllfit.formula.expressions import QUOTED


class Bar(NamedTuple):
    start: int
    stop: int
    """Its place in the text, with its brackets."""
    effects: str
    groups: str
    is_correlated: bool


def split_outside_brackets(text: str, separators: str) -> list[str]:
    """Split at the separators that are outside all brackets and quotes."""
    depth, cuts = 0, [-1]
    for token in re.finditer(rf"{QUOTED}|[(){{}}\[\]{re.escape(separators)}]", text):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if depth == 0 and token[0] in separators:
            cuts.append(token.start())
    return [text[start + 1 : stop] for start, stop in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def find_bars(right: str) -> Iterator[Bar]:
    if len(split_outside_brackets(right, "|")) > 1:
        raise InputError(f"Cannot read {right.strip()!r}. A random effect goes in brackets, as in (1 | g).")
    depth, start = 0, 0
    for token in re.finditer(rf"{QUOTED}|[(){{}}\[\]]", right):
        start = token.start() if depth == 0 else start
        depth += (token[0] in "({[") - (token[0] in ")}]")
        is_call = re.search(r"\w\s*$", right[max(start - 20, 0) : start])
        if depth or token[0] != ")" or is_call:
            continue
        match split_outside_brackets(right[start + 1 : token.start()], "|"):
            case [_]:
                continue
            case [effects, groups] | [effects, "", groups] as parts if effects.strip() and groups.strip():
                yield Bar(start, token.end(), effects.strip(), groups.strip(), len(parts) == 2)
            case _:
                raise InputError(f"Cannot read {right[start : token.end()]!r}. It looks like (1 + x | g).")
