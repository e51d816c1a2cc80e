"""The folders are the architecture, and imports run one way through them. Imports inside functions count too."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import nllfit
from nllfit.families import FAMILIES

PACKAGE = Path(nllfit.__file__).parent
PLUMBING = {"errors", "plumbing"}
# What each folder or top-level module may import, beside the plumbing and whatever those may import in their turn.
MAY_USE = {
    **dict.fromkeys(PLUMBING, ""),
    "families": "",
    "blocks": "",
    "tables": "blocks",
    "optimize": "",
    "formula": "tables",
    "scores": "families",
    "fits": "families formula",
    "learning": "fits optimize scores",
    "engine": "families formula optimize",
    "methods": "engine learning",
    "series": "learning",
    "kernels": "methods",
    "inspection": "methods",
    "questions": "methods",
    "report": "questions series",
    "combining": "methods",
    "storage": "combining series",
    "model": "inspection report storage",
    "forecaster": "report storage",
    "fitting": "model",
    "selection": "fitting",
    "api": "forecaster selection",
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
    assert upstream == []


def test_no_method_imports_a_particular_family():
    particular = {f"{family.__module__}.".removeprefix("nllfit.") for family in FAMILIES.values()}
    particular |= {f"families.{family.__name__}." for family in FAMILIES.values()}
    assert [pair for pair in IMPORTS if top(pair[0]) == "methods" and f"{pair[1]}.".startswith(tuple(particular))] == []


def test_no_folders_import_each_other():
    """At the top this covers single modules too. Lower down it covers folders that lie side by side."""
    folders, uses = {module_of(path) for path in FILES if path.name == "__init__.py"}, defaultdict(set)
    for module, used in IMPORTS:
        for depth in range(1, module.count(".") + 2):
            ours, theirs = (".".join(name.split(".")[:depth]) for name in (module, used))
            if ours != theirs:
                if depth == 1 or {ours, theirs} <= folders:
                    uses[ours].add(theirs)
                break
    assert "families" in uses["methods"] and "methods.common" in uses["methods.function"]
    TopologicalSorter(uses).prepare()  # Its error names the cycle.
