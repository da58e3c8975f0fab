"""Targets that need no download."""
