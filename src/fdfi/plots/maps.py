"""Features against features: their correlations, and the latents that feed them."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fdfi.core.table import read_table
from fdfi.core.types import Array, Table
from fdfi.plots.canvas import axes_for, figure_of, finish, plain
from fdfi.plots.ranking import check_names, largest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fdfi.importance.result import ImportanceResult

_MOST_LABELS = 60
_MOST_ANNOTATED = 20


def correlation_heatmap(
    data: Table,
    feature_names: Iterable[Hashable] | None = None,
    *,
    max_display: int = 40,
    ax: "Axes | None" = None,
    show: bool = True,
) -> "Axes":
    """Draw a table's correlations, with related features side by side.

    Numbers, dates and ordered levels are compared by Spearman's correlation. A pair with a
    nominal column gets the correlation ratio or Cramér's V, which are never negative.

    Args:
        data: An array, or a pandas, Polars or Arrow table. It may have missing values.
        feature_names: One label per column, in place of the table's own.
        max_display: The most features to draw; the most strongly correlated ones are kept.
        ax: Axes to draw on, in place of a new figure.
        show: Whether to show the figure.
    """
    from fdfi.transport.association import association_matrix, clustered_order

    schema, codes = read_table(data)
    names = check_names(schema.names if feature_names is None else feature_names, len(schema))
    matrix = association_matrix(schema, codes)
    kept = largest((matrix**4).sum(axis=0), max_display)
    shown = kept[clustered_order(matrix[np.ix_(kept, kept)])]
    labels = [names[position] for position in shown]
    has_nominal = any(schema.columns[position].kind == "nominal" for position in shown)
    meaning = "Rank correlation" + ("\n(no sign for nominal features)" if has_nominal else "")
    ax = draw_matrix(ax, matrix[np.ix_(shown, shown)], labels, labels, meaning, (-1, 1))
    if len(shown) < len(names):
        title = f"The {len(shown)} most correlated of {len(names):,} features"
        ax.set_title(title, fontsize="medium")
    return finish(ax, show)


def latent_attribution_plot(
    result: "ImportanceResult",
    *,
    method: str | None = None,
    max_display: int = 15,
    ax: "Axes | None" = None,
    show: bool = True,
) -> "Axes":
    """Draw which latents each of the most important features owes its importance to.

    A latent bears the name of the feature that it is closest to. A feature that is fed mostly
    by other latents matters because it is correlated with their features. Latents with a
    negative score count as zero.

    Args:
        result: A disentangling explainer's result.
        method: ``"cpi"`` or ``"scpi"``, for a result that holds both.
        max_display: The most features to draw.
        ax: Axes to draw on, in place of a new figure.
        show: Whether to show the figure.
    """
    names = result.feature_names
    shown = largest(result._estimate("X", method).score, max_display)
    credits = result.shares[shown] * result._estimate("Z", method).score.clip(min=0)
    totals = credits.sum(axis=1, keepdims=True)
    percent = 100 * credits / np.where(totals > 0, totals, 1)
    features = [names[position] for position in shown]
    cells, latents = percent[:, shown], list(features)
    if len(shown) < len(names):
        cells = np.column_stack([cells, np.delete(percent, shown, axis=1).sum(axis=1)])
        latents.append(f"({len(names) - len(shown):,} others)")
    ax = draw_matrix(ax, cells, features, latents, "% of the feature's importance", (0, 100))
    ax.set(xlabel="Latent", ylabel="Feature, most important first")
    return finish(ax, show)


def draw_matrix(
    ax: "Axes | None",
    cells: Array,
    rows: Sequence[Hashable],
    columns: Sequence[Hashable],
    meaning: str,
    limits: tuple[float, float],
) -> "Axes":
    """A labelled colour map, with the numbers written in while there is room for them."""
    down, across = ([plain(name, 28, 1) for name in names] for names in (rows, columns))
    margin = 0.065 * max(map(len, down + across))
    side = float(np.clip(0.33 * len(columns), 3.2, 4.2) + 0.06 * min(len(columns), _MOST_LABELS))
    ax = axes_for(ax, side + margin + 1.4, side + 0.75 * margin + 0.6)
    low, high = limits
    colours = "RdBu_r" if low < 0 else "Blues"
    image = ax.imshow(cells, cmap=colours, vmin=low, vmax=high, aspect="auto")
    figure_of(ax).colorbar(image, ax=ax, aspect=30, pad=0.02, label=meaning)
    every = -(-len(columns) // _MOST_LABELS)
    size = "small" if len(columns) <= 30 else "x-small"
    ax.set_yticks(range(0, len(down), every), down[::every], fontsize=size)
    ax.set_xticks(range(0, len(across), every), across[::every], fontsize=size)
    for label in ax.get_xticklabels():
        label.set(rotation=50, horizontalalignment="right", rotation_mode="anchor")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    if len(columns) <= _MOST_ANNOTATED:
        for row, column in np.argwhere(np.abs(cells) >= 0.1 * high):
            value = cells[row, column]
            text = f"{value:.0f}" if high > 2 else f"{value:.2f}".replace("0.", ".")
            colour = "white" if abs(value) > 0.6 * high else "black"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="x-small")
    return ax
