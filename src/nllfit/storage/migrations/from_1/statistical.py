"""What changed after format 1 in additive models, functions and Gaussian processes."""

from nllfit.storage.document import Node


def upgrade(node: Node) -> Node:
    return node
