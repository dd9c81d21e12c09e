"""Showing scores: the offline page, its figures and its tables."""
