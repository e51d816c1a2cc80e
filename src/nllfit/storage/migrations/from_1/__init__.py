"""Format 1 named things after their Python classes."""

from nllfit.storage.document import Node
from nllfit.storage.migrations.from_1 import learners, series, statistical

TAGS = {
    "Record": "model",
    "Fit": "fit",
    "Estimates": "estimates",
    "Response": "formula.response",
    "Variable": "formula.variable",
    "Design": "formula.design",
    "Product": "formula.product",
    "Numeric": "formula.numeric",
    "Polynomial": "formula.polynomial",
    "Factor": "formula.factor",
    "Smooth": "formula.smooth",
    "Spline": "formula.spline",
    "RandomIntercept": "formula.random_intercept",
    "AdditivePredictor": "additive.predictor",
    "NetworkPredictor": "network.predictor",
    "Encoder": "learning.encoder",
    "Number": "learning.number",
    "Category": "learning.category",
    "Head": "learning.head",
    "ProcessPredictor": "gp.predictor",
    "Process": "gp.process",
    "Inputs": "gp.inputs",
    "FunctionPredictor": "function.predictor",
    "Unknowns": "function.unknowns",
    "SeriesRecord": "series",
    "Settings": "series.settings",
    "Layout": "series.layout",
    "Calendar": "series.calendar",
    "Memory": "series.memory",
    "Covariates": "series.covariates",
    "Standardiser": "series.standardiser",
    "Openings": "series.openings",
}


def upgrade(node: Node) -> Node:
    tagged = Node(TAGS.get(node.tag, node.tag), node.content)
    return series.upgrade(learners.upgrade(statistical.upgrade(tagged)))
