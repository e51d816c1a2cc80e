"""Families and methods as text, such as ``"mixture(normal, 3)"``: one spelling for Python, commands and files."""

import ast
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nllfit.errors import InputError, unknown

_WORDS = {"true": True, "false": False, "none": None}


class Call(NamedTuple):
    """A name with its arguments. A bare word among them is a string, and so is a nested call."""

    name: str
    arguments: list[Any]
    options: dict[str, Any]


def read_call(text: str, kind: str) -> Call:
    """Parse a spelling. Nothing in it is evaluated."""
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Name(id=name):
                return Call(name, [], {})
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=options):
                return Call(name, list(map(_value, arguments)), {str(o.arg): _value(o.value) for o in options})
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(f"Cannot read the {kind} {text!r}. Write a name, or name(option=value, ...).")


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word, word)
        case ast.Call() | ast.BinOp():
            return ast.unparse(node)
        case ast.List(elts=items):
            return [_value(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_value(item) for item in items)
        case ast.Dict(keys=keys, values=values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True) if key}
    return ast.literal_eval(node)


def build(text: str, kind: str, makers: Mapping[str, Callable[..., Any]]) -> Any:
    """The object that a spelling names."""
    call = read_call(text, kind)
    if call.name not in makers:
        raise unknown(kind, call.name, makers)
    maker = makers[call.name]
    try:
        inspect.signature(maker).bind(*call.arguments, **call.options)
    except TypeError as error:
        takes = [p.name for p in inspect.signature(maker).parameters.values() if p.kind is not p.VAR_KEYWORD]
        remedy = f"It takes {', '.join(takes)}." if takes else "Give its options by name."
        raise InputError(f"The {kind} {text!r} has {error}. {remedy}".replace("has got", "has")) from None
    return maker(*call.arguments, **call.options)


def write_call(name: str, *arguments: object, **options: object) -> str:
    """The spelling that `read_call` reads back."""
    parts = [*map(str, arguments), *(f"{key}={_text(value)}" for key, value in options.items())]
    return f"{name}({', '.join(parts)})" if parts else name


def _text(value: object) -> str:
    is_word = isinstance(value, str) and value.isidentifier() and value.islower() and value not in _WORDS
    return str(value) if is_word else repr(value)
