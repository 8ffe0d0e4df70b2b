"""`Comparison`: the result of `compare`, and its exports."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from simcut.api.rule import Rule
from simcut.core.arguments import validate_arguments
from simcut.evaluation.comparing.result import ComparisonResult
from simcut.evaluation.metrics import get_metric_titles
from simcut.io.atomic_write import check_output_path, open_transaction, write_atomically
from simcut.io.decoding import FilePath
from simcut.io.versioned_json import add_format_header, write_versioned_json
from simcut.report import summary_table

_FORMAT_VERSION = 1
SAVED_FILES = ("results.json", "results.md", "results.tex", "rule.json", "report.html")


def list_figure_paths(directory: Path, file_format: str) -> list[Path]:
    from simcut.report import rendering

    return [directory / f"{name}.{file_format}" for name in rendering.FIGURES]


@validate_arguments
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ComparisonResult):
    """The result of `compare` or `compare_scores`. Printing it shows the ranking.

    Attributes
    ----------
    rule : Rule
        The selected system and its threshold.
    chosen : System
        The selected system's threshold, metrics and confidence intervals.
    systems : tuple of System
        `chosen`, followed by the other systems from best to worst.
    baseline : System
        The classifier that predicts a match for every pair.
    pairwise : tuple of PairedTest
        The paired permutation tests between systems.
    scores : dict of str to ndarray of shape (n_pairs,)
        Each system's scores on the tuning pairs, followed by those on the test pairs.
    notes : tuple of str
        Caveats about the data and the method.
    """

    rule: Rule

    def showing(self, *metrics: str) -> "Comparison":
        """Return a copy whose tables display `metrics`. Correlations require graded labels."""
        return replace(self, displayed_metrics=tuple(get_metric_titles(metrics)))

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with one row per system."""
        import pandas

        return pandas.DataFrame([system.to_flat_dict() for system in self.systems])

    def pair_frame(self) -> Any:
        """Return a pandas DataFrame with each pair's label, scores and predictions."""
        import pandas

        return pandas.DataFrame(self.to_pair_columns())

    def figure(self, name: str, systems: str | Iterable[str] | None = None) -> Any:
        """Draw one of the report's figures.

        Parameters
        ----------
        name : str
            "intervals", "significance", "violins", "confusion_shares", "metric_curves",
            "best_values", "winners", "heat_maps" or "roc_and_precision".
        systems : str or list of str, optional
            The names of the systems to include. By default, all.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from simcut.report import rendering

        return rendering.create_figure(self, name, systems)

    def table(self, name: str, systems: str | Iterable[str] | None = None) -> Any:
        """Compute one of the report's tables, with all of its rows.

        Parameters
        ----------
        name : str
            "outliers", "best_values", "winners", "thresholds", "multi_objective", "disagreements"
            or "errors".
        systems : str or list of str, optional
            The names of the systems to include. By default, all.

        Returns
        -------
        pandas.DataFrame
        """
        from simcut.report import rendering

        return rendering.create_table(self, name, systems)

    def write_report(self, path: FilePath) -> None:
        """Write the report to `path` as one self-contained HTML file. It quotes some pairs."""
        from simcut.report import rendering

        check_output_path(Path(path))
        with write_atomically(path) as file:
            file.write(rendering.render_html(self))

    def save_figures(self, folder: FilePath, format: str = "pdf") -> None:
        """Write every figure to the directory `folder`, in `format` "pdf", "svg" or "png"."""
        from simcut.report import rendering

        for path in list_figure_paths(Path(folder), format):
            check_output_path(path)
        with open_transaction():
            rendering.save_figures(self, Path(folder), format)

    def to_markdown(self) -> str:
        """Return the ranking as a Markdown table."""
        return summary_table.format_markdown(self)

    def to_latex(self) -> str:
        """Return the ranking as a LaTeX table for the booktabs package."""
        return summary_table.format_latex(self)

    def to_styled_lines(self) -> list[tuple[str, str]]:
        """Return each line of the printed form with its Rich style."""
        return summary_table.format_terminal_lines(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of results.json."""
        fields = {
            "chosen": self.chosen.name,
            "method": self.method,
            "in_sample": self.in_sample,
            "notes": list(self.notes),
            "rule": self.rule.to_dict(),
            "systems": [system.to_dict() for system in self.systems],
            "baseline": self.baseline.to_dict(),
            "pairwise": [test.to_dict() for test in self.pairwise],
        }
        return add_format_header("results", _FORMAT_VERSION, fields)

    def save(self, folder: FilePath) -> None:
        """Write results.json, results.md, results.tex, rule.json and report.html to `folder`."""
        results, markdown, latex, rule, report = paths = [
            Path(folder, name) for name in SAVED_FILES
        ]
        for path in paths:
            check_output_path(path)
        with open_transaction():
            write_versioned_json(results, self.to_dict())
            for path, text in (markdown, self.to_markdown()), (latex, self.to_latex()):
                with write_atomically(path) as file:
                    file.write(text.encode())
            self.rule.save(rule)
            self.write_report(report)

    def __repr__(self) -> str:
        return "\n".join(line for line, _ in self.to_styled_lines())
