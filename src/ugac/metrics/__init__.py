"""Measures of a translation."""
