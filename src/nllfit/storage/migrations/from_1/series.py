"""What changed after format 1 in forecasters."""

from nllfit.storage.document import Node


def upgrade(node: Node) -> Node:
    return node
