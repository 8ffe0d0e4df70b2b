"""The shared figure style. It is applied per figure and leaves the caller's rcParams unchanged."""

import io
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from simcut.core.display import escape_control_characters

# The colorblind-safe palette of Okabe and Ito (Color Universal Design, 2008).
PALETTE = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"
BLUE, ORANGE, GREEN, PINK, SKY, RED = PALETTE
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1c2430", "#66707d", "#e3e7ec"
LINE_STYLES = "-", "--", "-.", ":"
FIGURE_WIDTH = 10  # inches
SMALL_FONT, NORMAL_FONT = 8, 9  # points


class ReportFigure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save with TrueType fonts, because publishers reject matplotlib's default Type 3 fonts."""
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """Let notebooks display the figure without pyplot."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def create_subplots(
    height: float,
    row_count: int = 1,
    column_count: int = 1,
    width: float = FIGURE_WIDTH,
    **options: Any,
) -> tuple[Figure, Any]:
    """Return a figure of `width` by `height` inches, and its axes as a flat array."""
    figure = ReportFigure((width, height), facecolor="white")
    figure.set_layout_engine("constrained", w_pad=0.06, h_pad=0.08)
    panels = figure.subplots(row_count, column_count, squeeze=False, **options).ravel()
    for axes in panels:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color("#b9c0c9")
        axes.tick_params(labelsize=SMALL_FONT, labelcolor=MUTED_COLOR, grid_color=GRID_COLOR)
        axes.tick_params(length=0, pad=4)
        axes.locator_params(nbins=5)
        axes.set_axisbelow(True)
    return figure, panels


def create_unique_labels(names: list[str]) -> dict[str, str]:
    """Map each name to a label, elided as far as the labels stay unique, with mathtext escaped."""
    texts = [escape_control_characters(name) for name in names]
    for max_length in (38, 48, 58, 78, 1 << 30):
        half = max_length // 2
        labels = [t if len(t) <= max_length else f"{t[:half]}…{t[1 - half :]}" for t in texts]
        if len(set(labels)) == len(set(texts)):
            break
    return {name: label.replace("$", r"\$") for name, label in zip(names, labels, strict=True)}


def set_row_labels(axes: Any, labels: list[str]) -> None:
    """Put `labels[i]` at y = i, and invert the y axis so that row 0 is at the top."""
    font_size = NORMAL_FONT if max(map(len, labels)) <= 44 else 7
    axes.set_yticks(np.arange(len(labels)), labels)
    axes.tick_params("y", labelcolor=TEXT_COLOR, labelsize=font_size)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def set_axes_labels(axes: Any, title: str = "", x_label: str = "", y_label: str = "") -> None:
    font_size = NORMAL_FONT if len(title) <= 38 else 7
    axes.set_title(title, loc="left", y=1, size=font_size, color=TEXT_COLOR, weight="bold")
    axes.set_xlabel(x_label, size=SMALL_FONT, color=MUTED_COLOR)
    axes.set_ylabel(y_label, size=SMALL_FONT, color=MUTED_COLOR)


def add_legend(
    figure: Figure, handles: list[Any], labels: list[str], column_count: int = 6
) -> None:
    options = {"frameon": False, "fontsize": NORMAL_FONT, "labelcolor": TEXT_COLOR}
    figure.legend(handles, labels, loc="outside upper left", ncols=column_count, **options)
