"""Fitting σ and intervals to true pairs."""
