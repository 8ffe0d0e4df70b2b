"""Readers for input files and data frames, and writers for results."""
