"""Choosing between models: splits, cross-validation and comparison."""

from nllfit.selection.comparing import compare
from nllfit.selection.splits import split
from nllfit.selection.validation import cross_validate

__all__ = ["compare", "cross_validate", "split"]
