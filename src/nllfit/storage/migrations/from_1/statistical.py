"""What changed after format 1 in additive models, functions and Gaussian processes."""

import re
from typing import Any

import numpy as np

from nllfit.storage.document import Node

_ROBUST = re.compile("errors=robust|cluster=")


def upgrade(node: Node) -> Node:
    match node:
        case Node("formula.random_intercept", {"name": name, "variable": variable, "levels": levels}):
            variable = Node(variable.tag, variable.content | {"dispensable": True})
            factor = Node("formula.grouping_factor", {"variable": variable, "levels": levels})
            grouping, intercept = Node("formula.grouping", {"factors": (factor,)}), Node("formula.product", {})
            content = {"name": name, "grouping": grouping, "effects": (intercept,), "basis": np.eye(1)}
            return Node("formula.random_effects", content)
        case Node("additive.predictor", content):
            return Node(node.tag, _additive(**content))
        case Node("model", {"method": method, "fit": Node(tag, fit)} as content):
            counts_parameters, is_robust = method.startswith(("additive", "function")), bool(_ROBUST.search(method))
            basis = Node("fit.basis", {"counts_parameters": counts_parameters, "is_robust": is_robust})
            return Node(node.tag, content | {"fit": Node(tag, fit | {"basis": basis})})
    return node


def _additive(root: Any, diagonal: Any, group_variances: list[dict[str, float]], **kept: Any) -> dict[str, Any]:
    """The covariance was diag(diagonal) + root rootᵀ, and every random effect was an intercept with one variance."""
    groups = np.flatnonzero(diagonal)[:, None]
    covariance = Node("inverse", {"root": root, "groups": groups, "blocks": diagonal[groups][:, :, None]})
    roots = [{name: np.sqrt([[variance]]) for name, variance in own.items()} for own in group_variances]
    return kept | {"covariance": covariance, "group_roots": roots, "corrected_group_roots": roots}
