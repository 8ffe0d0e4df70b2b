"""The figure of training and validation loss by epoch."""

from matplotlib.figure import Figure

from simcut.report import style


def plot_losses(
    losses: list[float], validation_losses: list[float], baseline: float, epoch: int, title: str
) -> Figure:
    """Plot both losses, with reference lines at the loss `baseline` and the saved `epoch`."""
    figure, (axes,) = style.create_subplots(3.6, width=6.4)
    epochs = range(1, len(losses) + 1)
    lines = [
        *axes.plot(epochs, losses, "o-", color=style.BLUE, markersize=4),
        *axes.plot(epochs, validation_losses, "s--", color=style.ORANGE, markersize=4),
        axes.axhline(baseline, color=style.MUTED_COLOR, linestyle=":"),
        axes.axvline(epoch, color=style.TEXT_COLOR, linewidth=0.9),
    ]
    axes.locator_params("x", integer=True, nbins=10)
    axes.set_ylim(0)
    axes.grid(axis="y")
    style.set_axes_labels(axes, title, "epoch", "mean squared error")
    style.add_legend(figure, lines, ["training", "validation", "constant baseline", "saved epoch"])
    return figure
