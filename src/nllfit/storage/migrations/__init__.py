"""Bringing an older document up to the present format, one format at a time. Steps see nodes, and never classes."""

from collections.abc import Callable
from typing import Any

from nllfit.storage.document import Node
from nllfit.storage.migrations import from_1

STEPS: dict[int, Callable[[Node], Node]] = {1: from_1.upgrade}
"""For each earlier format, what makes one of its nodes a node of the next. A node's children come before it."""
FORMAT = len(STEPS) + 1


def migrate(document: Any, version: int) -> Any:
    for older in range(version, FORMAT):
        document = _rewritten(document, STEPS[older])
    return document


def _rewritten(part: Any, step: Callable[[Node], Node]) -> Any:
    match part:
        case Node(tag, content):
            return step(Node(tag, _rewritten(content, step)))
        case list() | tuple():
            return type(part)(_rewritten(item, step) for item in part)
        case dict():
            return {key: _rewritten(item, step) for key, item in part.items()}
    return part
