"""Helpers that know nothing of neighbours or tables."""
