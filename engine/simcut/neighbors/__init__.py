"""Similarity joins over arrays: threshold joins, top-k search, deduplication and sampling."""
