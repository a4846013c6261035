"""The look and the figure handling that all plots share.

Every plot takes ``ax=None, show=True`` and returns its Axes. matplotlib loads on first use.
"""

import textwrap
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From the Okabe-Ito palette, which stays distinct under colour blindness.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
AMBER = "#E69F00"
GREY = "#8A8A8A"


def new_figure(width: float = 7.0, height: float = 4.5) -> "Figure":
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def axes_for(ax: "Axes | None", width: float = 7.0, height: float = 4.5) -> "Axes":
    """The user's axes, or those of a new figure."""
    if ax is None:
        ax = new_figure(width, height).add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure_of(ax: "Axes") -> "Figure":
    return cast("Figure", ax.figure)


def plain(text: Any, width: int = 34, max_lines: int = 2) -> str:
    """A user's text as a label: wrapped, shortened in the middle, and never read as maths."""
    text = str(text)
    room = width * max_lines - 1
    if len(text) > room + 1:
        text = text[: room // 2] + "…" + text[-(room // 2) :]
    return "\n".join(textwrap.wrap(text, width)).replace("$", r"\$")


def finish(ax: "Axes", show: bool) -> "Axes":
    """Show the figure if asked to, and if there is anywhere to show it."""
    if show:
        import matplotlib.pyplot as plt
        from matplotlib.backends import BackendFilter, backend_registry

        if plt.get_backend().lower() not in backend_registry.list_builtin(
            BackendFilter.NON_INTERACTIVE
        ):
            plt.show()
    return ax
