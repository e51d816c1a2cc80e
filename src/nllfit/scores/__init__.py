"""Judging a distribution against what was seen."""
