"""Inverted-file (IVF) partitioning for approximate joins, and recall estimation."""
