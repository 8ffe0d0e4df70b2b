"""Metrics, threshold selection and uncertainty estimates for scores on labelled pairs."""
