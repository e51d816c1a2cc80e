"""Minimising an objective. Nothing here knows any statistics."""
