"""Bootstrap confidence intervals and permutation tests."""
