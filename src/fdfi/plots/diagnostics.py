"""A transport's diagnostics against their thresholds."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from fdfi.plots.canvas import AMBER, GREEN, RED, finish, new_figure, plain
from fdfi.plots.maps import draw_matrix
from fdfi.plots.ranking import check_names, largest, legend_below

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fdfi.transport.diagnostics import Diagnostics

_BANDS = {"Good": GREEN, "Moderate": AMBER, "Poor": RED}


def diagnostics_plot(
    diagnostics: "Diagnostics",
    feature_names: Iterable[Hashable] | None = None,
    *,
    max_display: int = 15,
    ax: "Axes | None" = None,
    show: bool = True,
) -> "Axes":
    """Draw each statistic against its thresholds, above a map of the most dependent latents.

    A label can be better than a statistic's band, when sampling noise explains the statistic.

    Args:
        diagnostics: The ``diagnostics`` of an explainer or of its result.
        feature_names: One label per feature, in place of the result's own.
        max_display: The most latents in the map.
        ax: Axes to draw on, in place of a new figure. They get the statistics without the map.
        show: Whether to show the figure.
    """
    own = diagnostics["feature_names"]
    names = check_names(own if feature_names is None else feature_names, len(own))
    dcor = diagnostics["latent_independence_dcor"].copy()
    np.fill_diagonal(dcor, 0)
    shown = largest(dcor.max(axis=1), max_display)
    if ax is None:
        figure = new_figure(7.4, 9.0)
        grid = figure.add_gridspec(2, height_ratios=(1, 2), hspace=0.06)
        ax, below = figure.add_subplot(grid[0]), figure.add_subplot(grid[1])
        labels = [names[position] for position in shown]
        limit = max(diagnostics["thresholds"]["dcor"][1], dcor.max())
        cells = dcor[np.ix_(shown, shown)]
        draw_matrix(below, cells, labels, labels, "Distance correlation", (0, limit))
        which = f" (the worst {len(shown)} of {len(names):,})" if len(shown) < len(names) else ""
        below.set_title(f"Dependence between latents{which}", fontsize="medium")
    _draw_statistics(ax, diagnostics, dict(zip(own, names, strict=True)))
    return finish(ax, show)


def _draw_statistics(
    ax: "Axes", diagnostics: "Diagnostics", renamed: dict[Hashable, Hashable]
) -> None:
    def pair(key: str) -> str:
        return "\n" + " and ".join(plain(renamed[name], 18, 1) for name in diagnostics[key])

    statistics = (
        ("Independence: median dCor", "latent_independence_median", "dcor"),
        (f"Independence: worst pair{pair('worst_pair')}", "latent_independence_worst", "dcor"),
        ("Fidelity: MMD of all columns", "distribution_fidelity_mmd", "mmd"),
        (f"Fidelity: worst pair{pair('worst_mmd_pair')}", "distribution_fidelity_worst", "mmd"),
    )
    right = 1.2 * max(0.3, *(diagnostics[key] for _, key, _ in statistics))
    for line, (_, key, kind) in enumerate(statistics):
        edges = (0, *diagnostics["thresholds"][kind], right)
        for (band, colour), start, stop in zip(_BANDS.items(), edges, edges[1:], strict=False):
            label = None if line else band
            ax.barh(line, stop - start, 0.7, left=start, color=colour, alpha=0.25, label=label)
        value = diagnostics[key]
        ax.plot(value, line, "o", color="0.1", clip_on=False)
        ax.text(value + 0.02 * right, line, f"{value:.3f}", va="center", fontsize="small")
    ax.set_yticks(range(4), [label.strip() for label, _, _ in statistics], fontsize="small")
    ax.set(xlim=(0, right), ylim=(3.5, -0.5), xlabel="Statistic (lower is better)")
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.set_title(
        f"Independence: {diagnostics['latent_independence_label']}.  "
        f"Fidelity: {diagnostics['distribution_fidelity_label']}.",
        fontsize="medium",
    )
    legend_below(ax)
