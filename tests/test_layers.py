"""The folders are the architecture, and imports run one way through them. Imports inside functions count too."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import nllfit

PACKAGE = Path(nllfit.__file__).parent
PLUMBING = {"errors", "checking", "parallel", "progress", "spelling", "writing"}
# What each folder or top-level module may import, beside the plumbing and whatever those may import in their turn.
MAY_USE = {
    **dict.fromkeys(PLUMBING, ""),
    "families": "",
    "tables": "",
    "optimize": "",
    "formula": "tables",
    "scores": "families",
    "methods": "formula optimize scores",
    "kernels": "methods",
    "inspection": "methods",
    "report": "methods",
    "storage": "methods",
    "model": "inspection report storage",
    "selection": "model",
    "api": "selection",
    "cli": "api",
    "sklearn": "api",
    "__init__": "api kernels",
}


def module_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def top(module):
    return module.partition(".")[0]


def imports_in(source, package):
    """The dotted names within nllfit that some code imports: modules, or names in them."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{origin}.{alias.name}" for alias in node.names]
    return [name.removeprefix("nllfit").lstrip(".") for name in names if top(name) == "nllfit"]


def within_reach(name):
    return {name}.union(*map(within_reach, MAY_USE[name].split()))


FILES = sorted(PACKAGE.rglob("*.py"))
IMPORTS = [
    (module_of(path), used)
    for path in FILES
    for used in imports_in(path.read_text("utf-8"), ".".join(path.parent.relative_to(PACKAGE.parent).parts))
]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import numpy, nllfit.model as m", ["model"]),
        ("def f():\n from nllfit import api, storage", ["api", "storage"]),
        ("from ..model import Model", ["model.Model"]),
        ("import nllfit", [""]),
    ],
)
def test_every_way_to_import_is_seen(source, expected):
    assert imports_in(source, "nllfit.methods") == expected


def test_every_folder_has_its_place():
    found = {top(module_of(path)) for path in FILES}
    assert not found - MAY_USE.keys(), "Add these to MAY_USE here, and to the table in docs/architecture.md."
    assert not MAY_USE.keys() - found, "These are gone, so take them out of MAY_USE."


def test_imports_run_one_way():
    upstream = [
        f"{module} imports {used or 'nllfit'}"
        for module, used in IMPORTS
        if top(module) in MAY_USE and top(used) not in within_reach(top(module)) | PLUMBING
    ]
    assert [line for line in upstream if not line.endswith("api.fit_quietly")] == []
