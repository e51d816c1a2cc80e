"""Turning whatever the user has into checked, named columns."""
