"""What changed after format 1 in forecasters."""

from nllfit.storage.document import Node

_THURSDAY = 3


def upgrade(node: Node) -> Node:
    if node.tag == "series.calendar":  # A mask of weekdays from Monday became a list of open days from Thursday.
        content = dict(node.content)
        weekdays = content.pop("weekdays")
        slots = [day for day in range(7) if weekdays[(day + _THURSDAY) % 7] == "1"]
        return Node(node.tag, content | {"slots": slots if len(slots) < 7 else []})
    if node.tag == "series.covariates":  # One cycle became several.
        content = dict(node.content)
        season = content.pop("season")
        return Node(node.tag, content | {"seasons": [season] if season else []})
    return node
