"""Families that are made from another family, or from a density of the user's own."""
