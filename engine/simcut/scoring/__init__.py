"""Measures, and the scoring of vectors with them."""
