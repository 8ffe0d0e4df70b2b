"""Rendering of a comparison as figures, tables, text and an HTML report."""

FIGURE_FORMATS = ("pdf", "svg", "png")
