"""Verifiers: match probabilities from both texts of a pair."""
