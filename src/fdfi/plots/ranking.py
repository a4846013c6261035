"""The layout of plots that give each feature one line, with the largest score on top."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fdfi.core.checks import check_count
from fdfi.core.types import Array
from fdfi.plots.canvas import GREY, axes_for, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TALLEST = 200.0  # inches; matplotlib refuses images past 65,536 pixels


def check_names(feature_names: Iterable[Hashable] | None, count: int) -> list[Hashable]:
    """The given names, or ``X0``, ``X1`` and so on."""
    names = [f"X{j}" for j in range(count)] if feature_names is None else list(feature_names)
    if len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names for {count} features.")
    return list(names)


def largest(scores: Array, max_display: int) -> Array:
    """Positions of the largest scores, from the top down."""
    return np.argsort(-scores, kind="stable")[: check_count("max_display", max_display)]


def ranked_axes(
    ax: "Axes | None", names: Sequence[Hashable], shown: Array, unit: str = "feature"
) -> "Axes":
    """Axes on which the features ``shown`` stand at 0, 1, 2 and so on, from the top."""
    labels = [plain(names[position]) for position in shown]
    lines = [label.split("\n") for label in labels]
    line_height = 0.09 + 0.14 * max(map(len, lines))
    width = 5.6 + 0.075 * max(len(line) for label in lines for line in label)
    ax = axes_for(ax, width, min(1.7 + line_height * len(labels), _TALLEST))
    ax.set_yticks(range(len(labels)), labels, fontsize="small")
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color=GREY, alpha=0.2)
    ax.set_axisbelow(True)
    ax.locator_params(axis="x", nbins=6)
    if len(shown) < len(names):
        ax.set_title(f"The {len(shown)} largest of {len(names):,} {unit}s", fontsize="medium")
    return ax


def legend_below(ax: "Axes", columns: int = 3) -> None:
    """Put the legend under the axis label, where it can cover no data."""
    from matplotlib.transforms import offset_copy

    below = offset_copy(ax.transAxes, ax.figure, y=-46, units="points")  # type: ignore[arg-type]
    ax.legend(
        frameon=False,
        fontsize="small",
        ncols=columns,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        borderaxespad=0,
        columnspacing=1.2,
    )
