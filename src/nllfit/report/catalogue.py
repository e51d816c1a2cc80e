"""The list of families, for the command line and the manual."""

import inspect
import textwrap
from collections.abc import Iterator

from nllfit.families import FAMILIES
from nllfit.families.base import Parameter


def _described(parameters: tuple[Parameter, ...]) -> str:
    return ", ".join(f"{p.name}{'[k]' * bool(p.columns)} ({p.link.name})" for p in parameters)


def _entries() -> Iterator[tuple[str, str, str, str, str]]:
    """Each family's name, support, parameters with their links, definition, and names elsewhere."""
    for name, maker in FAMILIES.items():
        family = maker()
        parameters = _described(family.parameters)
        support = family.support.description
        if component := getattr(family, "component", None):  # A wrapper is described apart from its default family.
            added = family.parameters[len(component.parameters) :]
            support, parameters = "as the family inside", f"the family's, {_described(added)}"
        definition = " ".join((inspect.getdoc(maker) or "").split("\n\n")[0].split())
        yield name, support, parameters, definition, family.elsewhere


def as_text() -> str:
    def entry(name: str, support: str, parameters: str, definition: str, elsewhere: str) -> str:
        lines = (
            definition,
            f"y: {support}",
            f"Parameters: {parameters}",
            *([f"Elsewhere: {elsewhere}"] if elsewhere else []),
        )
        wrapped = (
            textwrap.fill(line.replace("`", ""), 100, initial_indent="  ", subsequent_indent="  ") for line in lines
        )
        return "\n".join([name, *wrapped])

    return "\n\n".join(entry(*fields) for fields in _entries())


def as_markdown() -> str:
    rows = [("Family", "y", "Parameters (links)", "Definition", "In R and SciPy"), ("---",) * 5]
    rows += [(f"`{name}`", *rest) for name, *rest in _entries()]  # type: ignore[misc]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
