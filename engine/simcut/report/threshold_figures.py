"""Figures of confusion counts and metrics as functions of the threshold."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simcut.evaluation.metrics import METRICS
from simcut.report import style
from simcut.report.report_data import CONFUSION_LABELS, OPTIMIZED_METRICS, ReportData, SystemCurves
from simcut.report.summary_table import format_candidate_condition

_GRID_SIZE = 200


def _sample_thresholds(curves: SystemCurves) -> np.ndarray:
    """Merge a uniform grid, which resolves the tails, with quantiles, which resolve the modes."""
    fractions = np.linspace(0, 1, _GRID_SIZE)
    return np.unique([*curves.scaler.to_raw(fractions), *curves.compute_quantiles(fractions)])


def _plot_system_panels(
    report: ReportData,
    labels: list[str],
    colors: tuple[str, ...],
    compute_series: Callable[[np.ndarray], np.ndarray],
) -> Figure:
    """Plot one panel per featured system. `compute_series` maps confusion counts to four series."""
    featured, is_scaled = report.featured_curves, report.comparison.min_max
    column_count = 2 if len(featured) == 4 else min(len(featured), 3)
    row_count = -(-len(featured) // column_count)
    height = 0.4 + (2.3 if column_count == 3 else 2.8) * row_count
    figure, panels = style.create_subplots(height, row_count, column_count, sharey=True)
    for axes, curves in zip(panels, featured, strict=False):
        thresholds = _sample_thresholds(curves)
        to_x = curves.scaler.to_scaled if is_scaled else np.asarray
        series = compute_series(curves.count_confusion(thresholds))
        handles = [
            axes.plot(to_x(thresholds), values, line_style, color=color, linewidth=1.6)[0]
            for values, color, line_style in zip(series, colors, style.LINE_STYLES, strict=True)
        ]
        handles.append(axes.axvline(to_x(curves.system.threshold), color=style.TEXT_COLOR, lw=0.9))
        axes.grid(axis="y")
        x_label = "scaled threshold" if is_scaled else "threshold"
        if curves.system.verifier:
            x_label = f"probability {x_label}, after {format_candidate_condition(curves.system)}"
        style.set_axes_labels(axes, curves.label, x_label)
    for axes in panels[len(featured) :]:
        axes.remove()
    style.add_legend(figure, handles, [*labels, "fitted threshold"])
    return figure


def plot_confusion_fractions(report: ReportData) -> Figure:
    labels, colors = [*CONFUSION_LABELS], (style.BLUE, style.RED, style.ORANGE, style.SKY)
    figure = _plot_system_panels(report, labels, colors, lambda counts: counts / counts.sum(axis=0))
    figure.axes[0].yaxis.set_major_formatter("{x:.0%}")
    return figure


def plot_metric_curves(report: ReportData) -> Figure:
    metrics = [METRICS[name] for name in OPTIMIZED_METRICS]
    return _plot_system_panels(
        report,
        [metric.title for metric in metrics],
        (style.BLUE, style.ORANGE, style.GREEN, style.PINK),
        lambda counts: np.array([metric.compute_values(counts) for metric in metrics]),
    )


def plot_roc_and_precision_recall(report: ReportData) -> Figure:
    featured = report.featured_curves
    figure, (roc_axes, pr_axes) = style.create_subplots(4.1 + 0.22 * -(-len(featured) // 2), 1, 2)
    handles: list[Line2D] = []
    for rank, curves in enumerate(dict.fromkeys(featured + report.distinct_curves)):
        options = {"color": "#cdd3da", "linewidth": 0.7, "zorder": 1}
        if is_featured := rank < len(featured):
            options = {"color": style.PALETTE[rank % 6], "linestyle": style.LINE_STYLES[rank % 4]}
            options["zorder"] = 3 - rank / len(featured)
        curve_counts = curves.count_confusion(_sample_thresholds(curves)[:: -curves.sign])
        fitted_counts = curves.count_confusion([curves.system.threshold])
        for counts, marker in (curve_counts, ""), (fitted_counts, "o" * is_featured):
            specificity, recall, precision = (
                METRICS[name].compute_values(counts)
                for name in ("specificity", "recall", "precision")
            )
            options |= {"marker": marker, "markersize": 5}
            origin = [0] * (counts is curve_counts)  # the threshold with no predicted matches
            roc_axes.plot([*origin, *(1 - specificity)], [*origin, *recall], **options)
            has_tp = counts[0] > 0  # precision is uninformative without a true positive
            lines = pr_axes.plot(recall[has_tp], precision[has_tp], ds="steps-pre", **options)
        handles += lines * is_featured
    sweep = featured[0].raw_sweep
    prevalence = sweep.positives / (sweep.positives + sweep.negatives)
    roc_axes.plot([0, 1], [0, 1], ":", color=style.MUTED_COLOR, linewidth=0.8)
    pr_axes.axhline(prevalence, linestyle=":", color=style.MUTED_COLOR, linewidth=0.8)
    style.set_axes_labels(roc_axes, "ROC", "false positive rate", "recall")
    style.set_axes_labels(pr_axes, "precision-recall", "recall", "precision")
    roc_axes.grid()
    pr_axes.grid()
    labels = [
        f"{c.label}: AUC {c.raw_sweep.roc_auc:.3f}, AP {c.raw_sweep.average_precision:.3f}"
        for c in featured
    ]
    style.add_legend(figure, handles, labels, column_count=2)
    return figure
