"""Checks of the user's arguments that many functions need."""

from numbers import Integral

from nllfit.errors import InputError


def require_whole(name: str, value: object, least: int, most: int | None = None) -> None:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most and value > most):  # type: ignore[operator]
        limits = f" from {least} to {most:,}" if most else f", {least} or above"
        raise InputError(f"{name} is a whole number{limits}, not {value!r}.")
