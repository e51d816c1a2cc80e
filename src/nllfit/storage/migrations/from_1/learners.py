"""What changed after format 1 in networks and their inputs."""

from nllfit.storage.document import Node


def upgrade(node: Node) -> Node:
    return node
